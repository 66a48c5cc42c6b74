"""An MCP server. Run as a script, it serves on stdio."""

from mcp.server import MCPServer
from mcp.server.mcpserver import Context


def create_server():
    server = MCPServer("weather", log_level="WARNING")
    alerts = []

    @server.tool()
    def get_weather(city: str) -> str:
        """Return the temperature in a city."""
        return f"{len(city)} degrees in {city}"

    @server.tool()
    async def add_alert(city: str, context: Context) -> int:
        """Add an alert for a city, and return the alert count."""
        alerts.append(city)
        await context.report_progress(1, 1)
        return len(alerts)

    @server.resource("weather://alerts")
    def list_alerts() -> str:
        return ",".join(alerts)

    @server.prompt()
    def describe_city(city: str) -> str:
        return f"Describe the weather in {city}."

    return server


if __name__ == "__main__":
    create_server().run()
