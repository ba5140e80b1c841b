"""Asks the same questions about unchanging domains all through a run. Every answer must be the first worker's."""

import json
import random
import threading
from collections import Counter
from itertools import cycle

from confluent_kafka import Producer

from tests.support.waiting import eventually, until

_DOMAINS = [f"settled-{number}" for number in range(24)]
_EPISODES = 40
_QUERIES_PER_SECOND = 8
_HEADER = "gesa-correlation"


class Witness:
    def __init__(self, installation):
        self.asked = 0
        self._installation = installation
        self._producer = Producer(installation.producing | {"message.timeout.ms": 0})
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_asking, daemon=True)
        self._expected = {}
        self._questions = [
            {"id": f"{kind}-{domain}", "kind": kind, "context": {"domain": domain}, "asOf": "2026-05-01T00:00:00Z"}
            for domain in _DOMAINS
            for kind in ("retrieve", "recommend")
        ]

    def start(self, traffic):
        """While there is one query worker."""
        dice = random.Random(0)
        traffic.halt()
        for domain in _DOMAINS:
            traffic.send_episodes(domain, _EPISODES, dice)
        self._installation.settle()
        traffic.start()
        for question in self._questions:
            self._ask(question)
        until(lambda: len(self._replies()) >= self.asked, what="the first answers")
        self._expected = {reply["queryId"]: reply for _, reply in self._replies()}
        assert all(reply.get("matches") or reply["episodeRefs"] for reply in self._expected.values())
        self._thread.start()

    def halt(self):
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def violations(self):
        self.halt()
        assert self._producer.flush(120) == 0

        def unanswered():
            return self.asked - len({number for number, _ in self._replies()})

        eventually(lambda: not unanswered())
        changed = sum(reply != self._expected[reply["queryId"]] for _, reply in self._replies())
        return dict(+Counter({"witness unanswered": unanswered(), "answers changed": changed}))

    def _keep_asking(self):
        for question in cycle(self._questions):
            if self._stopping.wait(1 / _QUERIES_PER_SECOND):
                return
            self._ask(question)

    def _ask(self, question):
        number = self.asked = self.asked + 1
        key, topic = question["context"]["domain"], self._installation.topic("queries")
        self._producer.produce(topic, json.dumps(question), key, headers={_HEADER: str(number)})

    def _replies(self):
        """Other clients' replies have the header too."""
        ids = {question["id"] for question in self._questions}
        return [
            (dict(record.headers())[_HEADER], reply)
            for name in ("answers", "recommendations")
            for record in self._installation.records(name)
            if record.headers() and (reply := json.loads(record.value()))["queryId"] in ids
        ]
