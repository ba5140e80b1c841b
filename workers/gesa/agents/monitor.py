"""Serves /healthz, /readyz and /metrics from a thread of its own."""

import logging
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from gesa.agents.health import Health
from gesa.errors import SettingsError

log = logging.getLogger(__name__)


def serve_monitoring(host: str, port: int, health: Health, before_scrape: Callable[[], None]) -> None:
    """Serves metrics, liveness and readiness from a background thread."""
    checks = {"/healthz": health.why_dead, "/readyz": health.why_unready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path in checks:
                trouble = checks[path]()
                self._reply(503 if trouble else 200, f"{trouble or 'ok'}\n".encode())
            elif path == "/metrics":
                before_scrape()
                self._reply(200, generate_latest(), CONTENT_TYPE_LATEST)
            else:
                self._reply(404, b"expected /healthz, /readyz or /metrics\n")

        def log_message(self, format: str, *args: Any) -> None:
            pass

        def _reply(self, status: int, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            log.debug("a monitoring request failed", exc_info=True)

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise SettingsError(f"cannot serve metrics on {host}:{port}: {error.strerror}; change --metrics-port") from None
    threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
    log.info("monitoring on http://%s:%d", host, server.server_port)
