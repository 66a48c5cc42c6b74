"""The same client code gives the same observations on a built-in server and on the real one."""

import asyncio

import nats_cases
import pytest
import redis_cases
from real_servers import start_real_server
from server_harness import run_client


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    with start_real_server("redis", tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture
def nats_url(tmp_path):
    with start_real_server("nats", tmp_path) as url:
        yield url


def assert_servers_agree(real_url, run_case, function, *arguments):
    def run_script(url):
        return run_case(function, url, *arguments)

    expected = asyncio.run(run_script(real_url))
    assert expected
    assert run_client(real_url.partition(":")[0], run_script) == expected


@pytest.mark.parametrize("name", nats_cases.CASES)
def test_nats_matches_real_server(name, nats_url):
    assert_servers_agree(nats_url, nats_cases.run_case, nats_cases.CASES[name])


@pytest.mark.parametrize("seed", range(12))
def test_nats_matches_real_server_on_random_script(seed, nats_url):
    assert_servers_agree(nats_url, nats_cases.run_case, nats_cases.run_random_script, seed)


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("name", redis_cases.CASES)
def test_redis_matches_real_server(name, protocol, redis_url):
    assert_servers_agree(redis_url, redis_cases.run_case, redis_cases.CASES[name], protocol)


@pytest.mark.parametrize("seed", range(20))
def test_redis_matches_real_server_on_random_script(seed, redis_url):
    assert_servers_agree(redis_url, redis_cases.run_case, redis_cases.run_random_script, 2 + seed % 2, seed)
