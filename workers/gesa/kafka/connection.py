"""How every Kafka client of gesa connects, and what its failures mean."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError, KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
from aiokafka.protocol.metadata import MetadataRequest

from gesa.credentials import redact, tls_context
from gesa.errors import SettingsError, Unavailable
from gesa.kafka.internals import knows_a_broker, never_create_topics
from gesa.kafka.oauth import token_provider
from gesa.settings import Settings

_ACLS = "give it the ACLs that docs/operations.md lists"
# The errors that waiting cannot mend, with the remedy for each.
_REMEDIES: dict[type[KafkaError], str] = {
    errors.TopicAuthorizationFailedError: f"this user may not use the topic; {_ACLS}",
    errors.GroupAuthorizationFailedError: f"this user may not use the consumer group; {_ACLS}",
    errors.ClusterAuthorizationFailedError: f"this user may not write; {_ACLS}",
    errors.InvalidSessionTimeoutError: "set session_timeout between the brokers' group.min.session.timeout.ms "
    "(6 s by default) and group.max.session.timeout.ms",
    errors.InconsistentGroupProtocolError: "another program uses the consumer group; stop it, or change the prefix",
    errors.InvalidGroupIdError: "change the prefix",
    errors.InvalidTopicError: "change the prefix, or the topic's name",
    errors.PolicyViolationError: "a policy of the brokers forbids it",
}


def client_options(settings: Settings) -> dict[str, Any]:
    """Returns the connection options that every aiokafka client takes."""
    return {
        "bootstrap_servers": [address.strip() for address in settings.require("kafka").split(",")],
        "client_id": settings.prefix,
        "request_timeout_ms": round(1000 * request_timeout(settings)),
        # Azure's and AWS's load balancers silently drop connections that idle a little longer.
        "connections_max_idle_ms": 180_000,
        "metadata_max_age_ms": 10_000,
        **security_options(settings),
    }


def request_timeout(settings: Settings) -> float:
    """Returns the request timeout in seconds. It is longer for Event Hubs, which may itself take 20 s to answer."""
    return settings.kafka_request_timeout or (60 if _is_event_hubs(settings) else 10)


def max_request_bytes(settings: Settings) -> int | None:
    """Returns the limit on a request's size, if any. Event Hubs closes the connection on a larger request."""
    return settings.kafka_max_request_bytes or (1_000_000 if _is_event_hubs(settings) else None)


def _is_event_hubs(settings: Settings) -> bool:
    return ".servicebus." in (settings.kafka or "").lower()


def security_options(settings: Settings) -> dict[str, Any]:
    """Returns the TLS and SASL options, as aiokafka takes them."""
    protocol = settings.kafka_security_protocol
    files = settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file
    return {
        "security_protocol": protocol,
        "ssl_context": tls_context("kafka", *files) if "SSL" in protocol else None,
        "sasl_mechanism": settings.kafka_sasl_mechanism,
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password,
        "sasl_oauth_token_provider": token_provider(settings),
    }


def lasting_error(error: Exception, settings: Settings) -> SettingsError | None:
    """Returns a SettingsError that names the remedy, or None if trying again may help."""
    for kind, remedy in _REMEDIES.items():
        if isinstance(error, kind):
            return SettingsError(f"Kafka at {settings.kafka} does not allow this client: {error}; {remedy}")
    return None


@contextmanager
def kafka_errors(settings: Settings) -> Iterator[None]:
    """Turns aiokafka's errors into gesa's, by whether waiting can help."""
    try:
        yield
    except Unavailable:
        raise
    except (KafkaError, OSError) as error:
        if lasting := lasting_error(error, settings):
            raise lasting from error
        cause = redact(str(error)) or "it took too long"
        if "bootstrap" in cause:
            cause = f"no broker took a {settings.kafka_security_protocol} connection"
        elif isinstance(error, errors.MessageSizeTooLargeError):
            cause += "; if this lasts, set kafka_max_request_bytes"
        raise Unavailable(f"Kafka at {settings.kafka} is not answering properly: {cause}") from error


async def close_soon(closing: Any) -> None:
    """Awaits a client's stop for at most a second. With Kafka down, aiokafka's clients can take for ever to stop."""
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    with suppress(KafkaError, TimeoutError):
        await asyncio.wait_for(closing, 1)
    # Both a closing client and `wait_for` can swallow a cancellation, and the cancelled task would then run on.
    if task.cancelling() > cancellations:
        raise asyncio.CancelledError


@asynccontextmanager
async def admin_client(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    """Yields a connected admin client, and closes it afterwards."""
    admin = AIOKafkaAdminClient(**client_options(settings))
    try:
        with kafka_errors(settings):
            try:
                await admin.start()
                if not knows_a_broker(admin):
                    raise KafkaConnectionError("no broker is known")
            except KafkaConnectionError:
                await _check_credentials(settings)
                raise
            yield admin
    finally:
        await close_soon(admin.close())


async def _check_credentials(settings: Settings) -> None:
    """Raises SettingsError if a broker refuses the login, or its certificate is not trusted.

    aiokafka reports both as an outage, which a worker would wait out for ever.
    """
    for address in client_options(settings)["bootstrap_servers"]:
        host, _, port = address.rpartition(":")
        try:
            options = security_options(settings)
            connection = await create_conn(host.strip("[]"), int(port), request_timeout_ms=3000, **options)
            await _check_token(connection, address, settings)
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
        except Unavailable:  # no OAuth token could be fetched
            raise
        except (KafkaError, OSError):
            continue


async def _check_token(connection: Any, address: str, settings: Settings) -> None:
    """Raises SettingsError if the broker has refused the OAuth token, and closes the connection in any case.

    A broker refuses a token in a challenge that aiokafka takes for consent, and then serves nothing.
    """
    try:
        if settings.kafka_sasl_mechanism == "OAUTHBEARER" and not (await connection.send(MetadataRequest([]))).brokers:
            raise ValueError
    except (KafkaError, ValueError, EOFError):
        raise SettingsError(
            f"Kafka at {address} refused the OAuth token; check its scope and audience, and GESA_KAFKA_OAUTH_EXTENSIONS"
        ) from None
    finally:
        connection.close()


@asynccontextmanager
async def lone_consumer(
    settings: Settings, *, is_guest: bool = False, **options: Any
) -> AsyncIterator[AIOKafkaConsumer]:
    """Yields a consumer that joins no group. Set `is_guest` for topics that are not gesa's, so that none is created."""
    consumer = AIOKafkaConsumer(**client_options(settings), enable_auto_commit=False, **options)
    if is_guest:
        never_create_topics(consumer)
    try:
        with kafka_errors(settings):
            await consumer.start()
            yield consumer
    finally:
        await close_soon(consumer.stop())
