"""The private parts of aiokafka that clients need; agents/faust_internals.py has the rest, but loads Faust."""

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient


def abandon_producer(producer: AIOKafkaProducer) -> None:
    """Stop retrying. An idempotent producer never gives a batch up, and `stop` waits for it."""
    if task := producer._sender.sender_task:
        task.cancel()


def never_create_topics(consumer: AIOKafkaConsumer) -> None:
    """Asking about a topic by its name lets a broker create it, so this one asks about all of them."""
    client = consumer._client
    update = client._metadata_update
    client._metadata_update = lambda cluster, topics: update(cluster, None)


def knows_a_broker(admin: AIOKafkaAdminClient) -> bool:
    """It starts without an error even if every broker hung up after the login."""
    return bool(admin._client.cluster.brokers())
