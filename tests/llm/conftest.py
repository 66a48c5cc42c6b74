import httpx2
import pytest
from provider import KEY, Provider

from sim.exchange.live import LiveCallThread


@pytest.fixture
def path(tmp_path):
    return tmp_path / "calls.jsonl"


@pytest.fixture
def provider(monkeypatch):
    """A loopback server that every SDK is configured to call."""
    monkeypatch.setattr("sim.llm.live.FIRST_BACKOFF_S", 0.001)
    with Provider() as server:
        environment = {"OPENAI_BASE_URL": f"{server.url}/v1", "GOOGLE_GEMINI_BASE_URL": server.url}
        environment |= {"OPENAI_API_KEY": KEY, "GEMINI_API_KEY": KEY}
        for name, value in (server.environment | environment).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def any_host(provider, monkeypatch):
    """`provider`, which receives each live call in place of the host in its URL."""

    class LoopbackTransport(httpx2.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            request.url = httpx2.URL(provider.url).copy_with(raw_path=request.url.raw_path)
            request.headers["connection"] = "close"
            return await super().handle_async_request(request)

    def create_client(thread, tls_context=None):
        return httpx2.AsyncClient(transport=LoopbackTransport(verify=False), trust_env=False)

    monkeypatch.setattr(LiveCallThread, "get_http_client", create_client)
    return provider
