"""The hosts that the programs are recorded against: a rule-based fake model, a tool API and an MCP server.

The model calls the first offered tool once for each quoted string in the last user message, and otherwise
replies with fixed text. Run as a script, this module serves MCP on stdio.
"""

import json
import re
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WORDS = re.findall(r"\S+ ?", "The request is complete, and no further action is required.")


def select_tool_calls(body):
    """Return the ID, tool name and arguments of each call that the reply makes."""
    message = body["messages"][-1]
    content = message["content"]
    text = content if isinstance(content, str) else "".join(block.get("text", "") for block in content)
    time.sleep(len(text) / 500)  # concurrent requests have different latencies
    if message["role"] != "user" or not body.get("tools"):
        return []
    tool = body["tools"][0].get("function", body["tools"][0])
    parameter = next(iter((tool.get("parameters") or tool["input_schema"])["properties"]))
    return [(uuid.uuid4().hex, tool["name"], {parameter: value}) for value in re.findall('"(.+?)"', text)]


def create_message(body):
    """Return an Anthropic message, or its events if `body` requests a stream. Streams contain only text."""
    blocks = [
        {"type": "tool_use", "id": f"toolu_{call_id}", "name": name, "input": arguments}
        for call_id, name, arguments in select_tool_calls(body)
    ]
    stop = {"stop_reason": "tool_use" if blocks else "end_turn", "stop_sequence": None}
    usage = {"usage": {"input_tokens": 40, "output_tokens": 12}}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]} | usage
    if not body.get("stream"):
        return message | stop | {"content": blocks or [{"type": "text", "text": "".join(WORDS)}]}
    return [
        {"type": "message_start", "message": message | dict.fromkeys(stop) | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
            for word in WORDS
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop} | usage,
        {"type": "message_stop"},
    ]


def create_completion(body):
    calls = [
        {
            "id": f"call_{call_id}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for call_id, name, arguments in select_tool_calls(body)
    ]
    message = {"role": "assistant"} | (
        {"content": None, "tool_calls": calls} if calls else {"content": "".join(WORDS)}
    )
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": body["model"],
        "choices": [{"index": 0, "finish_reason": "tool_calls" if calls else "stop", "message": message}],
        "usage": {"prompt_tokens": 40, "completion_tokens": 12, "total_tokens": 52},
    }


def create_embeddings(body):
    data = [
        {"object": "embedding", "index": index, "embedding": [0.6, 0.8]}
        for index in range(len(body["input"]))
    ]
    usage = {"prompt_tokens": 4, "total_tokens": 4}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}


MODEL_ROUTES = {
    "/v1/messages": create_message,
    "/v1/chat/completions": create_completion,
    "/v1/embeddings": create_embeddings,
}


class Handler(BaseHTTPRequestHandler):
    """POST creates a resource, once per `Idempotency-Key`. PUT stores a document, and GET returns it."""

    def do_POST(self):
        body = self.read_body()
        if route := MODEL_ROUTES.get(self.path.partition("?")[0]):
            self.send_reply(route(body))
        else:
            key = self.headers.get("Idempotency-Key", uuid.uuid4().hex)
            self.send_reply(self.server.resources.setdefault(key, {"id": len(self.server.resources) + 1}))

    def do_PUT(self):
        self.server.documents[self.path] = self.read_body()
        self.send_reply({"stored": True})

    def do_GET(self):
        self.server.poll_count += self.path.startswith("/jobs/")
        status = "processing" if self.server.poll_count in (1, 2) else "completed"
        self.send_reply(self.server.documents.get(self.path, {"status": status, "entries": ["first entry"]}))

    def read_body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def send_reply(self, reply):
        is_stream = isinstance(reply, list)
        if is_stream:
            text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in reply)
        else:
            text = json.dumps(reply)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_http():
    """Start a server with empty state, and yield its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.resources, server.documents, server.poll_count = {}, {}, 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serve_mcp():
    from mcp.server import MCPServer

    server = MCPServer("office", log_level="WARNING")
    messages = {}

    @server.tool()
    def send_message(recipient: str, text: str, idempotency_key: str | None = None) -> str:
        """Send a message, once per `idempotency_key`."""
        return messages.setdefault(idempotency_key or uuid.uuid4().hex, f"message-{len(messages) + 1}")

    if "--orders" in sys.argv:

        @server.tool()
        def get_order(order: str) -> str:
            """Return the status of an order."""
            return f"{order} has shipped."

    server.run()


if __name__ == "__main__":
    serve_mcp()
