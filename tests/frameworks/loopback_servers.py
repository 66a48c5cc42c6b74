"""The loopback servers that the programs call: the model APIs and an HTTP API over TLS, and MCP without it."""

import asyncio
import gzip
import hashlib
import shutil
import socket
import threading
from contextlib import contextmanager

import model_server
import trustme
import uvicorn
import weather_server
from fastapi import FastAPI, Request, Response, UploadFile
from fastapi.responses import RedirectResponse, StreamingResponse


def create_api():
    app = FastAPI()
    app.include_router(model_server.router)
    orders = []

    @app.get("/chunked")
    async def stream_lines():
        async def generate_lines():
            for index in range(3):
                yield f"line {index}\n"
                await asyncio.sleep(0.01)

        return StreamingResponse(generate_lines(), media_type="text/plain")

    @app.get("/gzip")
    async def get_compressed_text():
        return Response(
            gzip.compress(b"compressed " * 3), headers={"content-encoding": "gzip"}, media_type="text/plain"
        )

    @app.get("/binary")
    async def get_binary():
        return Response(bytes(range(256)) * 400, media_type="application/octet-stream")

    @app.post("/upload")
    async def upload_file(file: UploadFile):
        return {"name": file.filename, "sha256": hashlib.sha256(await file.read()).hexdigest()}

    @app.get("/redirect")
    async def redirect_to_orders():
        return RedirectResponse("/orders", 302)

    @app.get("/orders")
    async def list_orders():
        return orders

    @app.post("/orders", status_code=201)
    async def add_order(request: Request):
        orders.append(await request.json())
        return {"count": len(orders)}

    @app.get("/delay/{milliseconds}")
    async def delay_response(milliseconds: int):
        await asyncio.sleep(milliseconds / 1000)
        return milliseconds

    return app


@contextmanager
def serve_app(app, **options):
    """Serve `app` in a thread, and yield its port."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def run_servers(directory):
    """Start every server with empty state, and yield the environment variables that address them.

    On exit the ports are closed, and the script of the stdio MCP server is deleted from `directory`.
    """
    authority = trustme.CA()
    authority.cert_pem.write_to_path(authority_path := directory / "authority.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    shutil.copy(weather_server.__file__, script := directory / "weather_server.py")
    with (
        serve_app(create_api(), ssl_certfile=directory / "server.pem") as api_port,
        serve_app(weather_server.create_server().streamable_http_app()) as mcp_port,
        socket.socket() as refusing_socket,
    ):
        refusing_socket.bind(("127.0.0.1", 0))
        url = f"https://localhost:{api_port}"
        yield {
            "ANTHROPIC_BASE_URL": url,
            "OPENAI_BASE_URL": f"{url}/v1",
            "GOOGLE_GEMINI_BASE_URL": url,
            "API_URL": url,
            "REFUSED_URL": f"http://127.0.0.1:{refusing_socket.getsockname()[1]}",
            "MCP_URL": f"http://127.0.0.1:{mcp_port}/mcp",
            "MCP_SCRIPT": str(script),
            "SSL_CERT_FILE": str(authority_path),
            "REQUESTS_CA_BUNDLE": str(authority_path),
        }
    script.unlink()
