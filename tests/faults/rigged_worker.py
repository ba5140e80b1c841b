"""The `gesa` command, rigged to fail at a step of the commit protocol when the file PID.rig names that step."""

import asyncio
import os
import signal
from pathlib import Path

from gesa.agents import faust_internals
from gesa.agents.join import JoinWorker
from gesa.cli.main import run
from gesa.conversations.store import ConversationStore
from gesa.join.owned_store import OwnedStore
from gesa.join.store import JoinStore
from gesa.kafka.publisher import Publisher
from gesa.stores.redis import RedisStore

STEPS = ["lookup", "events", "episodes", "redis", "half published", "published", "commit"]
RIG = Path(f"{os.getpid()}.rig")


def rigged(step):
    return RIG.exists() and RIG.read_text() == step


def reached(step):
    if rigged(step):
        os.kill(os.getpid(), signal.SIGKILL)
    if rigged(f"freeze after {step}"):
        RIG.unlink()
        os.kill(os.getpid(), signal.SIGSTOP)


def after(owner, name, step):
    original = getattr(owner, name)

    def method(self, rows, **options):
        result = original(self, rows, **options)
        if rows:
            reached(step)
        return result

    setattr(owner, name, method)


def rig():
    after(OwnedStore, "find", "lookup")
    after(JoinStore, "add_events", "events")
    after(JoinStore, "add_episodes", "episodes")
    after(RedisStore, "put", "redis")
    after(ConversationStore, "add_traces", "traces")
    after(ConversationStore, "add_goals", "recollections")
    publish, handle, consumer = Publisher.publish, JoinWorker.handle, faust_internals._Consumer
    commit, fetch = consumer.force_commit, consumer._getmany

    async def rigged_publish(self, outbox):
        has_episodes = any(topic == self.names.episodes for topic, _ in outbox)
        if has_episodes and rigged("half published"):
            await publish(self, dict(list(outbox.items())[::2]))
            reached("half published")
        await publish(self, outbox)
        if has_episodes:
            reached("published")
        if any(topic == self.names.lifecycle for topic, _ in outbox):
            reached("lifecycle")

    async def rigged_commit(self, *arguments, **options):
        if await commit(self, *arguments, **options):
            reached("commit")

    async def rigged_handle(self, fetches):
        if rigged("bug"):
            raise RuntimeError("a bug")
        if rigged("hang"):
            await asyncio.Future()
        if rigged("lose a background task"):
            self.inbox._client._fetcher._fetch_task.cancel()
        if rigged("commit before writing"):
            self.inbox.done(fetches)
            while self.inbox.durable:
                await asyncio.sleep(0.05)
            reached("commit before writing")
        await handle(self, fetches)

    async def rigged_fetch(self, *arguments, **options):
        delivered = await fetch(self, *arguments, **options)
        if delivered and rigged("drop a delivery"):
            RIG.unlink()
            return {}
        return delivered

    Publisher.publish, JoinWorker.handle = rigged_publish, rigged_handle
    consumer.force_commit, consumer._getmany = rigged_commit, rigged_fetch


if __name__ == "__main__":
    rig()
    run()
