"""Stands between the workers and the ClickHouse engine, and misbehaves on request."""

import http.client
import threading
import time
from collections import Counter
from http.server import ThreadingHTTPServer

from gesa.local.front import Handler


class ClickHouseProxy:
    """Modes: up, down (connections are cut), slow, hung, and amnesic (inserts are stored, then reported failed)."""

    def __init__(self, port, tls=None, authorization=None):
        self.mode = "up"
        self.rewrite = lambda path, body: (path, body)
        self.refusals = {}  # bytes in a request, and the code with which it always fails
        self.requests = Counter()  # by the mode that they met
        proxy = self

        class Relay(Handler):
            def do_POST(self):
                body, mode = b"".join(self._read_body()), proxy.mode
                proxy.requests[mode] += 1
                if authorization not in (None, self.headers.get("Authorization")):
                    self._reply(403, b"Code: 516. DB::Exception: Authentication failed", "516")
                    return
                for marker, code in proxy.refusals.items():
                    if marker in body:
                        self._reply(500, b"Code: %d. DB::Exception: refused" % code, str(code))
                        return
                if mode == "slow":
                    time.sleep(1)
                while mode == proxy.mode == "hung":
                    time.sleep(0.05)
                if mode == "down":
                    raise ConnectionError
                upstream = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
                upstream.request(
                    "POST", *proxy.rewrite(self.path, body), {"Content-Type": self.headers.get("Content-Type", "")}
                )
                answer = upstream.getresponse()
                if mode == "amnesic" and (body.startswith(b"INSERT") or "query=INSERT" in self.path):
                    proxy.requests["lied to"] += 1
                    self._reply(500, b"Code: 319. DB::Exception: Unknown status of the insert", "319")
                else:
                    self._reply(answer.status, answer.read(), answer.getheader("X-ClickHouse-Exception-Code"))
                upstream.close()

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
        self._server.handle_error = lambda *_: None
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self.mode = "down"
        self._server.shutdown()
        self._server.server_close()
