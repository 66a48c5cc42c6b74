"""The Model Context Protocol, recorded request by request."""

lazy from sim.tools.mcp.http import handle_mcp_request

__all__ = ["handle_mcp_request"]
