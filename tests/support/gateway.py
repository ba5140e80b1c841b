"""A reverse proxy before a `gesa serve`, which answers some requests itself."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.http import Http


@contextmanager
def gateway(address):
    """Yields the server. Its `intercept` takes a request's body, and gives a status and a body, or else None."""

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])) if self.command == "POST" else None
            if answer := server.intercept(body or b""):
                status, content = answer
                kind = "text/html" if content.startswith(b"<") else "application/json"
            else:
                with Http(address).open(self.path, body) as response:
                    status, content, kind = response.status, response.read(), response.headers["Content-Type"]
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.intercept, server.address = lambda body: None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
