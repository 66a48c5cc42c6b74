"""The attributes of a recorded exception stay usable."""

import datetime
import subprocess
import urllib.request
from decimal import Decimal

import httpx
import httpx2
import pytest
import requests
from tool_harness import record, replay

import sim

SECRET = "dummy-0123456789-header"


def capture_error(function, path):
    async def main(run):
        try:
            sim.recorded(function, ignore=function.__code__.co_freevars)()
        except Exception as error:
            return error

    record(main, path)
    return replay(main, path).value


@pytest.mark.parametrize("library", [httpx, httpx2, requests])
def test_http_error_keeps_response_and_request(library, server, path):
    def fetch_status():
        library.get(
            f"{server.url}/status/404", headers={"Authorization": f"Bearer {SECRET}"}
        ).raise_for_status()

    error = capture_error(fetch_status, path)
    response = error.response
    assert (response.status_code, response.json(), response.headers["retry-after"]) == (
        404,
        {"detail": "error"},
        "3",
    )
    assert (error.request.method, str(response.url)) == ("GET", f"{server.url}/status/404")
    assert SECRET not in path.read_text()


def test_urllib_error_keeps_code_headers_and_body(server, path):
    error = capture_error(lambda: urllib.request.urlopen(f"{server.url}/status/503").read(), path)
    with error:
        assert (error.code, error.headers["Retry-After"], error.read()) == (503, "3", b'{"detail": "error"}')


def test_typed_attributes_round_trip(path):
    def raise_error():
        error = subprocess.CalledProcessError(2, ("git", "push"), b"\xff")
        error.amount, error.day = Decimal("1.50"), datetime.date(2020, 1, 2)
        raise error

    error = capture_error(raise_error, path)
    assert (error.cmd, error.output, error.amount, error.day.day) == (
        ("git", "push"),
        b"\xff",
        Decimal("1.50"),
        2,
    )
