"""The client for asyncio programs. Kafka is served by a loop of its own, as aiokafka is not safe on uvloop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self, TypeVar
from weakref import WeakSet

from gesa.admin.status import Status
from gesa.client import requests
from gesa.client.base import Client
from gesa.client.requests import Candidates, ContextLike, Wire, expect, to_json
from gesa.errors import GesaError, TimedOut, Unavailable
from gesa.messages.base import freeze
from gesa.messages.events import ActionEvent, Outcome, SubjectOutcome, fold
from gesa.messages.queries import Query
from gesa.messages.replies import GetReply, Recommendation, ReplayReply, Reply, RetrieveReply
from gesa.messages.turns import Control, Turn

T = TypeVar("T")

_THREADS = 16
_MOST_UNREAD = 10_000


class Subscription:
    """Recommendations from the moment when it was made. Iterate with `async for`; `with` closes it."""

    def __init__(self, client: Client, domain: str | None, scope: str | None) -> None:
        self._client = client
        self._domain = domain and fold(domain)
        self._scope = scope
        self._loop = asyncio.get_running_loop()
        self._unread: asyncio.Queue[Recommendation | Exception] = asyncio.Queue()
        self._end: Exception | None = None
        client.listeners.add(self._hear)
        client.follow_listeners()

    def close(self, why: Exception | None = None) -> None:
        """Iteration ends after what has been heard already, raising `why` if it is given."""
        if self._end is None:
            self._end = why or StopAsyncIteration()
            self._client.listeners.discard(self._hear)
            self._client.follow_listeners()
            self._unread.put_nowait(self._end)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Recommendation:
        item = self._end if self._end and self._unread.empty() else await self._unread.get()
        if isinstance(item, Exception):
            raise item
        return freeze(item)

    def _hear(self, reply: Recommendation) -> None:
        if self._domain in (None, reply.domain) and self._scope in (None, reply.scope):
            with suppress(RuntimeError):  # the subscriber's loop has closed
                self._loop.call_soon_threadsafe(self._keep, reply)

    def _keep(self, reply: Recommendation) -> None:
        if self._unread.qsize() >= _MOST_UNREAD:
            self.close(Unavailable(f"the subscriber fell {_MOST_UNREAD:,} recommendations behind; subscribe again"))
        elif self._end is None:
            self._unread.put_nowait(reply)


class AsyncClient:
    """Use it with `async with`. Each call raises TimedOut after `timeout` seconds (default: the setting)."""

    def __init__(self, connect: Callable[[], Client]) -> None:
        self._connect = connect
        self._client: Client | None = None
        self._threads = ThreadPoolExecutor(_THREADS, "gesa")
        self._subscriptions: WeakSet[Subscription] = WeakSet()

    async def __aenter__(self) -> Self:
        self._client = await asyncio.to_thread(self._connect)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def blocking(self) -> Client:
        """The client underneath. Call it only through `run`, or it will block the loop."""
        if self._client is None:
            raise GesaError("this client is not open; use it inside `async with`")
        return self._client

    async def record_action(self, event: ActionEvent | Wire, *, timeout: float | None = None) -> None:
        """Not durable before `flush`. An unreadable event is kept as a reject, and raises Refused."""
        await self.run(lambda client: client.record_action(event), timeout)

    async def record_outcome(self, event: Outcome | SubjectOutcome | Wire, *, timeout: float | None = None) -> None:
        """As `record_action`."""
        await self.run(lambda client: client.record_outcome(event), timeout)

    async def record_turn(self, event: Turn | Control | Wire, *, timeout: float | None = None) -> None:
        """A turn or a control event; otherwise as `record_action`."""
        await self.run(lambda client: client.record_turn(event), timeout)

    async def flush(self, *, timeout: float | None = None) -> None:
        """Returns once all that was recorded is durable."""
        await self.run(lambda client: client.flush(), timeout)

    async def status(self, *, timeout: float | None = None) -> Status:
        """Counts of the whole store, and how much input is still unread."""
        return await self.run(lambda client: client.status(), timeout)

    async def ask(self, query: Query | Wire | bytes, *, timeout: float | None = None) -> Reply:
        """Any query. A failure comes back as a reply with an `error`; the shorter forms raise it instead."""
        json = query if isinstance(query, bytes) else to_json(query)
        return freeze(await self._wait(self.blocking.ask_later(json, self._threads), timeout))

    async def get(self, episode_id: str, *, timeout: float | None = None, **fields: Any) -> GetReply:
        """As `Client.get`."""
        return expect(GetReply, await self.ask(requests.get_query(episode_id, fields), timeout=timeout))

    async def retrieve(self, context: ContextLike, *, timeout: float | None = None, **fields: Any) -> RetrieveReply:
        """As `Client.retrieve`."""
        return expect(RetrieveReply, await self.ask(requests.retrieve_query(context, fields), timeout=timeout))

    async def recommend(
        self, context: ContextLike, candidates: Candidates = None, *, timeout: float | None = None, **fields: Any
    ) -> Recommendation:
        """As `Client.recommend`."""
        query = requests.recommend_query(context, candidates, fields)
        return expect(Recommendation, await self.ask(query, timeout=timeout))

    async def replay(self, goal: str, *, timeout: float | None = None, **fields: Any) -> ReplayReply:
        """As `Client.replay`."""
        return expect(ReplayReply, await self.ask(requests.replay_query(goal, fields), timeout=timeout))

    def subscribe(self, domain: str | None = None, *, scope: str | None = "") -> Subscription:
        """One scope's recommendations, whoever asked; with `scope=None`, every scope's."""
        subscription = Subscription(self.blocking, domain, scope)
        self._subscriptions.add(subscription)
        return subscription

    async def run(self, work: Callable[[Client], T], timeout: float | None = None) -> T:
        """Do anything with the blocking client, in a thread."""
        return await self._wait(self._threads.submit(work, self.blocking), timeout)

    async def close(self) -> None:
        """Ends the subscriptions, waits for running calls, and flushes."""
        client, self._client = self._client, None
        for subscription in list(self._subscriptions):
            subscription.close()
        if client:
            await asyncio.to_thread(self._threads.shutdown)
            await asyncio.to_thread(client.close)

    async def _wait(self, work: Future[T], timeout: float | None) -> T:
        seconds = self.blocking.settings.timeout if timeout is None else timeout
        try:
            return await asyncio.wait_for(asyncio.wrap_future(work), seconds)
        except TimedOut:
            raise
        except TimeoutError:
            raise TimedOut(f"no answer came within {seconds:g} s; are the servers and workers running?") from None
