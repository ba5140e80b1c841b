import base64

import pytest

from examples.renewals.registry import Registry


class GuardedRegistry(Registry):
    password = None
    is_down = False

    def answer(self, path, body, headers):
        if self.is_down:
            return 503, {"error_code": 50003}
        if self.password and headers["Authorization"] != f"Basic {base64.b64encode(self.password.encode()).decode()}":
            return 401, {"error_code": 401}
        return super().answer(path, body, headers)


@pytest.fixture
def registry():
    with GuardedRegistry() as running:
        yield running
        running.shutdown()
