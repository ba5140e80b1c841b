"""Untidy events of tenants that share every name. Each event holds a mark of its own, by which its text is found."""

import itertools
import re

from tests.tenants.model import COMBINE, DAY

SCOPES = ["", "acme", "globex"]
DOMAINS = list(COMBINE)
HELD_OUT = DOMAINS[1]
SUBJECTS = ["ann", "bob", "cy"]
MARK = re.compile(r"mark\d{5}")


class Events:
    """Each maker returns the name of the model's method, and the event."""

    def __init__(self, dice, model, now):
        self.round = 0
        self._dice, self._model, self._now = dice, model, now
        self._marks = (f"mark{number:05}" for number in itertools.count())
        self._fixed = {}

    @property
    def ids(self):
        """They move on with the rounds, as erasure spends them. Episodes, parts and orders share them."""
        return [str(number) for number in range(2 * self.round, 2 * self.round + 6)]

    @property
    def chats(self):
        return [f"chat-{number}" for number in range(self.round, self.round + 3)]

    def any(self):
        makers = {self.action: 7, self.outcome: 6, self.order: 5, self.turn: 4, self.control: 2}
        makers |= {self.invalid: 1.5, self.cut: 1, self.deferred: 0.6, self.of_a_loop: 2, self.stray: 2, self.ask: 3}
        makers |= {self.fact: 6}
        return self._dice.choices(list(makers), list(makers.values()))[0]()

    def action(self):
        dice, scope, id = self._dice, self._scope(), self._dice.choice(self.ids)
        event = self._action(scope, id, dice.choice(DOMAINS), dice.randrange(3, 40), dice.choice([1, 1, 1, 2, 3]))
        event |= {"subject": dice.choice(SUBJECTS)} if dice.random() < 0.85 else {}
        return "action", event | ({"outcome": self._result()} if dice.random() < 0.15 else {})

    def lesson(self, scope, number):
        """Enough of these end a cold start."""
        event = self._action({"scope": scope}, f"lesson-{number}", DOMAINS[0], self._dice.randrange(3, 40), revision=1)
        return "action", event | {"outcome": self._result()}

    def ask(self):
        """The domain has a holdout and a rule. The reply is not published, though an action may have its id."""
        dice = self._dice
        query = {"episodeId": dice.choice([*self.ids, self._mark()]), "asOf": self._ago(dice.randrange(3, 40))}
        query |= {"subject": dice.choice(SUBJECTS)} if dice.random() < 0.85 else {}
        return "ask", self._scope() | query | {"kind": "recommend", "context": {"domain": HELD_OUT}, "default": "a"}

    def too_old(self, domain):
        return "too_old", self._action(self._scope(), self._dice.choice(self.ids), domain, days=99, revision=9)

    def outcome(self):
        return "outcome", self._scope() | {"episodeId": self._dice.choice(self.ids)} | self._result()

    def order(self):
        """A higher revision is a refund, or a move to another subject."""
        dice, scope, id, domain = self._dice, self._scope(), self._dice.choice(self.ids), self._dice.choice(DOMAINS)
        usual = dice.randrange(2, 30), dice.choice(SUBJECTS), dice.choice([{}, {}, {}, {"actionType": "a"}])
        days, subject, narrowed = self._fixed.setdefault((scope.get("scope", ""), domain, id), usual)
        revision, subject = dice.choice([1, 1, 2, 3]), subject if dice.random() < 0.7 else dice.choice(SUBJECTS)
        event = {"id": id, "domain": domain, "subject": subject, "revision": revision, "reward": dice.randrange(-9, 99)}
        return "order", scope | event | narrowed | {"observedAt": self._ago(days) + revision - 1, "notes": self._mark()}

    def fact(self):
        """Tickets are corrected, and accounts are a table's rows."""
        dice, revision = self._dice, self._dice.choice([1, 1, 2, 3])
        event = {"id": dice.choice(self.ids), "name": dice.choice(["ticket", "account"]), "revision": revision}
        event |= {"subject": dice.choice(SUBJECTS), "values": {"n": dice.randrange(99), "text": self._mark()}}
        if event["name"] == "account":
            event["changedAt"] = event["timestamp"] = self._ago(45 - 12 * revision - int(event["id"]) % 5)
        else:
            event |= {"timestamp": self._ago(dice.randrange(3, 40))} | ({"clears": True} if dice.random() < 0.1 else {})
        return "fact", self._scope() | event | ({"deleted": True} if dice.random() < 0.1 else {})

    def turn(self):
        dice, (event, turns) = self._dice, self._in_a_chat()
        relation = dice.choice([None, None, "revision", "follow_up", "new_task"]) if turns else "new_task"
        event |= {"role": "user", "relation": relation} if relation else {"role": "assistant"}
        return "turn", event | {"domain": dice.choice(DOMAINS), "text": f"Look into {self._mark()}"}

    def control(self):
        dice, (event, turns), mark = self._dice, self._in_a_chat(), self._mark()
        close, feedback = {"close": dice.choice(["finalize", "abandon"])}, {"outcome": {"reward": 1, "notes": mark}}
        aimed = feedback | {"turnId": dice.choice([*turns, "t-none"])}
        return "control", event | {"memo": mark} | dice.choice([close, feedback, close | feedback, aimed])

    def stray(self):
        """An outcome or control event has lost its scope, and the empty scope has not used the id, if there is such."""
        dice, model = self._dice, self._model
        if dice.random() < 0.5:
            ids = [id for id in self.ids if ("episode", id) in model.used and not model.has_used(("", id))]
            return "outcome", {"episodeId": dice.choice(ids or self.ids)} | self._result()
        chats = [id for id in self.chats if ("conversation", id) in model.used and not model.turns(("", id))]
        mark, chat = self._mark(), dice.choice(chats or self.chats)
        return "control", {
            "id": f"c{dice.randrange(99)}",
            "conversationId": chat,
            "outcome": {"reward": 1, "notes": mark},
        }

    def deferred(self):
        scope, id = self._scope(), f"later-{self._dice.choice(self.ids)}"
        key = scope.get("scope", ""), id
        if key in self._model.deferred or ("episode", key) in self._model.spent:
            return self.action()
        event = self._action(scope, id, self._dice.choice(DOMAINS), days=0, revision=1)
        return "defer", event | {"idPerDomain": True}

    def of_a_loop(self):
        """Personalizer's loops share ids within a scope too."""
        dice = self._dice
        scope, id, domain = {"scope": dice.choice(SCOPES)}, f"loop-{dice.choice(self.ids[:2])}", dice.choice(DOMAINS)
        if dice.random() < 0.5:
            return "loop", self._action(scope, id, domain, dice.randrange(3, 40), revision=1) | {"idPerDomain": True}
        return "loop", scope | {"episodeId": id, "episodeDomain": domain} | self._result()

    def invalid(self):
        maker, spoilt = self._dice.choice(
            [
                (self.action, {"baseWeight": 9}),
                (self.outcome, {"reward": "much", "extra": {"scope": self._dice.choice(SCOPES)}}),
                (self.order, {"reward": "much"}),
                (self.fact, {"revision": 0}),
                (self.turn, {"role": "nobody"}),
                (self.control, {"close": "slam"}),
            ]
        )
        return "invalid", maker()[1] | spoilt | self._sent_at()

    def cut(self):
        """Half of them lose their scope."""
        event = self._dice.choice([self.action, self.outcome, self.turn])()[1]
        lost = {"part", "outcome"} | ({"scope"} if self._dice.random() < 0.5 else set())
        return "cut", {name: value for name, value in event.items() if name not in lost} | self._sent_at()

    def _action(self, scope, id, domain, days, revision):
        has_deadline = self._fixed.setdefault((scope.get("scope", ""), id), self._dice.random() < 0.3)
        mark = self._mark()
        event = {"id": id, "revision": revision, "timestamp": self._ago(days)}
        event |= {
            "context": {"domain": domain, "text": mark},
            "action": {"type": self._dice.choice("ab"), "description": mark},
        }
        return scope | event | ({"deadline": self._ago(1)} if has_deadline else {})

    def _result(self):
        dice = self._dice
        part = dice.choice([{}, {}, {"part": "click"}, {"part": dice.choice(self.ids)}])
        result = {"revision": dice.choice([1, 1, 2]), "reward": dice.randrange(-9, 99), "observedAt": self._ago(1)}
        return part | result | {"notes": self._mark()}

    def _in_a_chat(self):
        """Returns the fields of its next event, and its turns. Times only advance, and some ids are used again."""
        dice, scope, chat = self._dice, self._scope(), self._dice.choice(self.chats)
        turns = self._model.turns((scope.get("scope", ""), chat))
        last = max((turn["timestamp"] for turn in turns.values()), default=self._ago(dice.randrange(10, 50)))
        time = last + 60 + DAY * dice.choice([0, 9]) * (last < self._ago(11))
        return scope | {"id": f"t{dice.randrange(16)}", "conversationId": chat, "timestamp": time}, turns

    def _scope(self):
        """The empty scope mostly goes without saying."""
        scope = self._dice.choice(SCOPES)
        return {"scope": scope} if scope or self._dice.random() < 0.3 else {}

    def _sent_at(self):
        """The story gives the record this time, by which its reject expires."""
        return {"sentAt": self._ago(self._dice.choice([0, 0, 60]))}

    def _ago(self, days):
        return self._now - days * DAY

    def _mark(self):
        return next(self._marks)
