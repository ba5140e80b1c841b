"""How every Kafka client of gesa connects, and what its failures mean."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import create_conn
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    GroupAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    TopicAuthorizationFailedError,
    UnsupportedSaslMechanismError,
)

from gesa.credentials import redact, tls_context
from gesa.errors import SettingsError, Unavailable
from gesa.kafka.internals import never_create_topics
from gesa.settings import Settings

_NOT_ALLOWED = (TopicAuthorizationFailedError, GroupAuthorizationFailedError, ClusterAuthorizationFailedError)


def client_options(settings: Settings) -> dict[str, Any]:
    """For every aiokafka client."""
    return {
        "bootstrap_servers": [address.strip() for address in settings.require("kafka").split(",")],
        "client_id": settings.prefix,
        "request_timeout_ms": 10_000,
        "metadata_max_age_ms": 10_000,
        **security_options(settings),
    }


def security_options(settings: Settings) -> dict[str, Any]:
    """TLS and SASL, as aiokafka takes them."""
    protocol = settings.kafka_security_protocol
    files = settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file
    return {
        "security_protocol": protocol,
        "ssl_context": tls_context("kafka", *files) if "SSL" in protocol else None,
        "sasl_mechanism": settings.kafka_sasl_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password,
    }


@contextmanager
def kafka_errors(settings: Settings) -> Iterator[None]:
    """Turns aiokafka's errors into gesa's, by whether waiting can help."""
    try:
        yield
    except _NOT_ALLOWED as error:
        raise SettingsError(f"Kafka at {settings.kafka} does not allow this client: {error}") from error
    except (KafkaError, OSError) as error:
        cause = redact(str(error)) or "it took too long"
        if "bootstrap" in cause:
            cause = f"no broker took a {settings.kafka_security_protocol} connection"
        raise Unavailable(f"Kafka at {settings.kafka} is not answering properly: {cause}") from error


async def close_soon(closing: Any) -> None:
    """With Kafka down, aiokafka's clients can take for ever to stop."""
    with suppress(KafkaError, TimeoutError):
        await asyncio.wait_for(closing, 1)


@asynccontextmanager
async def admin_client(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    """Connected, and closed afterwards."""
    admin = AIOKafkaAdminClient(**client_options(settings))
    try:
        with kafka_errors(settings):
            try:
                await admin.start()
            except KafkaConnectionError:
                await _check_credentials(settings)
                raise
            yield admin
    finally:
        await close_soon(admin.close())


async def _check_credentials(settings: Settings) -> None:
    """aiokafka reports a refused password or certificate as an outage, which a worker would wait out for ever."""
    for address in client_options(settings)["bootstrap_servers"]:
        host, _, port = address.rpartition(":")
        try:
            options = security_options(settings)
            (await create_conn(host.strip("[]"), int(port), request_timeout_ms=3000, **options)).close()
        except SaslAuthenticationFailed:
            raise SettingsError(
                f"Kafka at {address} refused the user {settings.kafka_username!r}; "
                "check GESA_KAFKA_USERNAME, GESA_KAFKA_PASSWORD and GESA_KAFKA_SASL_MECHANISM"
            ) from None
        except UnsupportedSaslMechanismError as error:
            raise SettingsError(f"Kafka at {address}: {error}; change GESA_KAFKA_SASL_MECHANISM") from None
        except ssl.SSLCertVerificationError as error:
            raise SettingsError(
                f"Kafka at {address} is not trusted: {error.verify_message}; check GESA_KAFKA_CA_FILE"
            ) from None
        except (KafkaError, OSError):
            continue


@asynccontextmanager
async def lone_consumer(
    settings: Settings, *, is_guest: bool = False, **options: Any
) -> AsyncIterator[AIOKafkaConsumer]:
    """A consumer that joins no group. A guest reads topics that are not gesa's."""
    consumer = AIOKafkaConsumer(**client_options(settings), enable_auto_commit=False, **options)
    if is_guest:
        never_create_topics(consumer)
    try:
        with kafka_errors(settings):
            await consumer.start()
            yield consumer
    finally:
        await close_soon(consumer.stop())
