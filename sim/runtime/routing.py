"""Passes each request to an external host to the package that records its kind of call."""

from sim.llm.gateway import ModelGateway
from sim.net.messages import HttpRequest, HttpResponse
lazy from sim.llm.http import handle_model_request
lazy from sim.llm.unpriced import admit_request
lazy from sim.tools.http import connect_to_host, handle_http_request, is_telemetry_host, is_telemetry_request
lazy from sim.tools.mcp import handle_mcp_request


class Router:
    """The handler of a run's simulated network, which answers through `gateway`."""

    def __init__(self, gateway: ModelGateway) -> None:
        self._gateway = gateway

    async def connect(self, host: str, port: int) -> None:
        """Raise the recorded `OSError` of a connection to `host` and `port`, if there is one."""
        if not is_telemetry_host(host):
            await connect_to_host(self._gateway, host, port)

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        """Return the response to `request`. Telemetry is accepted and discarded."""
        if is_telemetry_request(request):
            return HttpResponse(200, [("content-type", "application/json")], b"{}")
        return (
            await handle_model_request(self._gateway, request)
            or await handle_mcp_request(self._gateway, request)
            or await handle_http_request(
                self._gateway, request, lambda: admit_request(self._gateway, request)
            )
        )
