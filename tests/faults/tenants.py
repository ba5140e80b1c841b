"""Tenants that share ids and subjects, to be erased under traffic, and the check against the model."""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter

from tests.support.waiting import eventually, until
from tests.tenants.comparison import brief, marks_in
from tests.tenants.model import DAY, Model

MARK = "tenant-"  # starts every id and domain here
KEPT_DAYS = 20.5  # far from any event's time
_WINDOW = 7 * DAY  # the default
_EPISODES = 12


class Tenants:
    def __init__(self, installation, seed):
        self._installation = installation
        self._dice = random.Random(f"tenants {seed}")
        self._groups = []

    def new_group(self):
        self._groups.append(Group(self._installation, self._dice, f"{MARK}{len(self._groups)}-"))
        return self._groups[-1]

    def violations(self):
        """Once the join has committed everything."""
        return dict(sum((group.violations() for group in self._groups), Counter()))


class Group:
    """Three tenants, the empty scope among them. No event conflicts, so that their order does not matter."""

    def __init__(self, installation, dice, stem):
        self.scopes, self.domains = [f"{stem}acme", f"{stem}globex", ""], [f"{stem}ops", f"{stem}sales"]
        self.ids = [f"{stem}{number}" for number in range(_EPISODES)]
        self.subjects = [f"{stem}ann", f"{stem}bob", f"{stem}cy"]
        self.model = Model(_WINDOW)
        self._installation, self._dice, self._stem = installation, dice, stem
        self._now, self._sent, self._miscounts = int(time.time()), [], 0

    def send_history(self):
        dice = self._dice
        for scope in self.scopes:
            for id in self.ids:
                days, domain, subject = dice.randrange(9, 33), dice.choice(self.domains), dice.choice(self.subjects)
                event = {"id": id, "scope": scope, "revision": 1, "subject": subject, "timestamp": self._ago(days)}
                taken = {"context": {"domain": domain}, "action": {"type": "a", "description": self._mark()}}
                self._plan("action", event | taken)
                order = {"id": id, "domain": domain, "subject": subject, "observedAt": self._ago(days - 1)}
                self._plan("order", order | self._result(scope))
        self.send_outcomes("early")

    def send_outcomes(self, part):
        """Sends a new one for each episode, erased or not, and all the earlier events again."""
        for scope in self.scopes:
            for id in self.ids:
                self._plan("outcome", {"episodeId": id, "part": part, "observedAt": self._now} | self._result(scope))
        self.send_again()

    def send_again(self):
        for topic in "actions", "outcomes":
            self._installation.send(topic, *(each for each in self._sent if ("action" in each) == (topic == "actions")))

    def expire(self, domain):
        """Tells the model of the retention, and returns its counts."""
        return self.model.expire([domain], self._ago(KEPT_DAYS))

    def start(self, *arguments):
        """Starts a command of gesa."""
        command = [sys.executable, "-m", "gesa", *arguments]
        return subprocess.Popen(command, env=os.environ | self._installation.env, stdout=subprocess.DEVNULL)

    def erasures(self):
        """Returns each one's counts of episodes and outcomes, and whether it is finished, by its id."""
        sql = "SELECT id, max(episodes), max(outcomes), argMax(step, time) = 'deleted' FROM erasures GROUP BY id"
        return {id: tuple(rest) for id, *rest in self._installation.clickhouse.query(sql).result_rows}

    def check_counts(self, before, expected):
        new = [each for id, each in self.erasures().items() if id not in before]
        found = sum(each[0] for each in new), sum(each[1] for each in new)
        self._miscounts += found != (expected.episodes, expected.outcomes)

    def await_credits(self):
        until(lambda: not self._wrong(self._stored()), what="the tenants' episodes to be as the model has them")

    def violations(self):
        eventually(lambda: not self._wrong(self._stored()))
        sql = f"SELECT body FROM events WHERE startsWith(id, '{self._stem}')"
        stored = marks_in([body for (body,) in self._installation.clickhouse.query(sql).result_rows])
        expected = marks_in(self.model.events())
        with self._installation.client() as client:
            eventually(lambda: not self._wrong(self._answered(client)), 10)  # the query workers follow by a moment
            answers = self._wrong(self._answered(client))
        found = {"tenants' episodes wrong": self._wrong(self._stored()), "tenants' answers wrong": answers}
        found |= {"tenants' events lost": len(expected - stored), "erased events kept": len(stored - expected)}
        return +Counter(found | {"erasures miscounted": self._miscounts})

    def _wrong(self, found):
        expected = self.model.episodes()
        return sum(found.get(key) != expected.get(key) for key in found.keys() | expected.keys())

    def _stored(self):
        sql = f"SELECT scope, id, body FROM episodes FINAL WHERE state != 'void' AND startsWith(id, '{self._stem}')"
        rows = self._installation.clickhouse.query(sql).result_rows
        return {(scope, id): brief(json.loads(body)) if body else "pending" for scope, id, body in rows}

    def _answered(self, client):
        replies = [client.retrieve(domain, scope=scope, limit=100) for scope in self.scopes for domain in self.domains]
        episodes = [match.episode for reply in replies for match in reply.matches]
        return {(each.scope, each.id): brief(each) for each in episodes}

    def _plan(self, kind, event):
        getattr(self.model, kind)(event)
        self._sent.append(event)

    def _result(self, scope):
        return {"scope": scope, "revision": 1, "reward": self._dice.randrange(99), "notes": self._mark()}

    def _mark(self):
        return f"mark{len(self._sent):05}"

    def _ago(self, days):
        return self._now - days * DAY
