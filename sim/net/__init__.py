"""The simulated network: sockets, DNS, TLS and HTTP framing."""

from sim.net.messages import ExternalHandler, HttpRequest, HttpResponse
from sim.net.network import Network
from sim.net.streams import Host

__all__ = ["ExternalHandler", "Host", "HttpRequest", "HttpResponse", "Network"]
