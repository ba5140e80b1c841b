"""The counts that `gesa status` shows."""

import msgspec

from gesa.stores.cold import ColdStore, DomainCounts


class Status(msgspec.Struct, frozen=True):
    complete: int
    pending: int
    orphans: int
    rejects: int
    lag: int
    domains: dict[str, DomainCounts]


def read_status(cold: ColdStore, lag: int) -> Status:
    domains = cold.count_episodes()
    complete = sum(counts.complete for counts in domains.values())
    pending = sum(counts.pending for counts in domains.values())
    return Status(complete, pending, cold.count_orphans(), cold.count_rejects(), lag, domains)
