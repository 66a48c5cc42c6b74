import pytest
from http_server import HttpServer


@pytest.fixture
def server():
    http_server = HttpServer()
    yield http_server
    http_server.stop()
