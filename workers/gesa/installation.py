"""The stores of one installation, connected and migrated."""

import logging
from typing import NamedTuple

from gesa.admin.backup import is_half_restored
from gesa.conversations.store import ConversationStore
from gesa.errors import SettingsError, Unavailable
from gesa.join.store import JoinStore
from gesa.settings import Settings
from gesa.stores.clickhouse import ClickHouse
from gesa.stores.hot import HotStore, MemoryStore
from gesa.stores.migrate import migrate
from gesa.stores.redis import RedisStore

log = logging.getLogger(__name__)


class Installation(NamedTuple):
    cold: JoinStore
    hot: HotStore
    modulus: int

    @property
    def conversations(self) -> ConversationStore:
        return ConversationStore(self.cold.clickhouse, self.hot)


def connect_cold_store(settings: Settings) -> JoinStore:
    return JoinStore(ClickHouse.server(settings))


def open_hot_store(settings: Settings) -> HotStore:
    if settings.redis_url:
        return RedisStore(settings)
    log.warning("GESA_REDIS_URL is not set: there is no hot tier, and every reply is read from ClickHouse")
    return MemoryStore(settings.hot_ttl, max_bytes=0)


def connect_installation(settings: Settings, input_partitions: int) -> Installation:
    cold = connect_cold_store(settings)
    migrate(cold.clickhouse)
    if is_half_restored(cold):
        raise Unavailable("the store is being restored; if `gesa restore` was cut short, run it again")
    modulus = cold.modulus(proposed=input_partitions)
    if input_partitions < modulus:
        raise SettingsError(
            f"this store was begun with {modulus} partitions, but {settings.prefix}.actions or .outcomes has only "
            f"{input_partitions}; add partitions until both have {modulus}"
        )
    return Installation(cold, open_hot_store(settings), modulus)
