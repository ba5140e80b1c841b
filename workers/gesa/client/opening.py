"""Makes a client of each kind. A transport is imported only when it is used, as each takes a while to load."""

from gesa.client.admin import Admin
from gesa.client.blocking import Client
from gesa.client.transport import Transport
from gesa.settings import Settings


def open_embedded(settings: Settings) -> Client:
    """Returns a client of the store in the folder `settings.data`."""
    from gesa.client.embedded.admin import EmbeddedAdmin
    from gesa.client.embedded.transport import EmbeddedTransport

    def connect() -> tuple[Transport, Admin]:
        return (transport := EmbeddedTransport(settings)), EmbeddedAdmin(transport, settings)

    return Client(settings, connect)


def connect_kafka(settings: Settings) -> Client:
    """Returns a client of the installation at `settings.kafka`."""
    from gesa.client.kafka.admin import KafkaAdmin
    from gesa.client.kafka.transport import KafkaTransport

    def connect() -> tuple[Transport, Admin]:
        return (transport := KafkaTransport(settings)), KafkaAdmin(transport, settings)

    return Client(settings, connect)


def connect_http(address: str, settings: Settings) -> Client:
    """Returns a client of the `gesa serve` at the address."""
    from gesa.client.http.admin import HttpAdmin
    from gesa.client.http.calls import Calls
    from gesa.client.http.transport import HttpTransport

    def connect() -> tuple[Transport, Admin]:
        return HttpTransport(calls := Calls(address, settings), settings), HttpAdmin(calls)

    return Client(settings, connect)
