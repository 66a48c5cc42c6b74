"""An HTTP server on loopback for tests of plain HTTP. It shares no code with the simulator."""

import gzip
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "dummy-issued-0123456789"
BINARY = bytes(range(256)) * 4


class HttpServer(ThreadingHTTPServer):
    """`requests` holds the method and path of each request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.order_count = 0
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        match self.path.partition("?")[0].split("/")[1:]:
            case ["orders"]:
                self.server.order_count += self.command == "POST"
                self.send_body(b"%d" % self.server.order_count)
            case ["status", status]:
                self.send_body(
                    b'{"detail": "error"}', int(status), {"Retry-After": "3", "Location": "/orders"}
                )
            case ["delay", seconds]:
                time.sleep(float(seconds))
                self.send_body(seconds.encode())
            case ["job"]:
                self.send_body(b"done" if self.server.requests.count("GET /job") % 3 == 0 else b"pending")
            case ["echo"]:
                self.send_body(content)
            case ["gzip"]:
                self.send_body(gzip.compress(b"text " * 100), headers={"Content-Encoding": "gzip"})
            case ["binary"]:
                self.send_body(BINARY)
            case ["login"]:
                self.send_body(
                    b'{"access_token": "%b"}' % TOKEN.encode(), headers={"Set-Cookie": f"id={TOKEN}2; Path=/"}
                )
            case ["private"]:
                self.send_body(
                    b"%r"
                    % (self.headers["authorization"] == f"Bearer {TOKEN}" and TOKEN in self.headers["cookie"])
                )
            case ["cookies"]:
                self.send_body(self.headers["cookie"].replace("=", " is ").encode())
            case ["stream", count]:
                self.send_stream(int(count))
            case ["cut"]:
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf")
                self.close_connection = True
            case _:
                self.send_body(b"%d bytes" % len(content))

    do_POST = do_PUT = do_HEAD = do_GET

    def send_body(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def send_stream(self, count):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for index in range(count):
            self.wfile.write(b"2\r\n%d\n\r\n" % (index % 10))
            time.sleep(0.03)
        self.wfile.write(b"0\r\n\r\n")
