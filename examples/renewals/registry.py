"""As much of Confluent's schema registry as its serialisers and their readers need, in memory, on loopback."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Registry(ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self._schemas, self._subjects = [], {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, path, body, headers):
        """The status and the JSON."""
        match path:
            case ["subjects"]:
                return 200, list(self._subjects)
            case ["subjects", subject, *_] if body:
                schema = {name: body[name] for name in ("schema", "schemaType", "references") if body.get(name)}
                if schema not in self._schemas:
                    self._schemas.append(schema)
                versions, id = self._subjects.setdefault(subject, []), self._schemas.index(schema) + 1
                versions += [id] * (id not in versions)
                return 200, self._described(id) | {"subject": subject, "version": versions.index(id) + 1}
            case ["subjects", subject, "versions", version] if subject in self._subjects:
                versions = self._subjects[subject]
                number = len(versions) if version == "latest" else int(version)
                return 200, self._described(versions[number - 1]) | {"subject": subject, "version": number}
            case ["schemas", "ids", id] if 0 < int(id) <= len(self._schemas):
                return 200, self._described(int(id))
            case ["schemas", "guids", guid] if 0 < uuid.UUID(guid).int <= len(self._schemas):
                return 200, self._described(uuid.UUID(guid).int)
        return 404, {"error_code": 40403, "message": "Schema not found"}

    def _described(self, id):
        return self._schemas[id - 1] | {"id": id, "guid": str(uuid.UUID(int=id))}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]
        status, answer = self.server.answer(path, body, self.headers)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
