"""A simulated subscription business that has never heard of gesa.

It writes five topics of its own, and its sender reads one more, which says what to offer each customer. It may make 10
calls a day, and offer 9,000 of discounts a month, but none to students or in Germany.
"""

import csv
import json
import math
import random
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from statistics import fmean

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

DAY = timedelta(days=1)
A_DAY = 200  # renewals
PRICES = {"student": 30, "basic": 60, "pro": 120, "family": 180}
OFF = {"discount-10": 0.1, "discount-30": 0.3}
COSTS = {"none": 0, "call": 8}  # a message costs 0.05
UNSUBSCRIBING = {"none": 0.002, "reminder": 0.04, "call": 0.005}  # after a discount, 0.015
SENDER_FAILS = 0.03
PAYMENT = {
    "payment": "string",
    "customer": "string",
    "amount": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "paid_at": {"type": "long", "logicalType": "timestamp-millis"},
}


@dataclass
class Customer:
    id: str
    due: datetime
    plan: str
    country: str
    months: int
    tickets: int

    @property
    def may_have_a_discount(self):
        return self.plan != "student" and self.country != "DE"

    def usual_offer(self):
        """This is the rule that the company has followed for two years."""
        if self.tickets >= 3:
            return "discount-30" if self.may_have_a_discount else "call"
        if self.months <= 6:
            return "discount-10" if self.may_have_a_discount else "reminder"
        return "reminder" if self.months > 24 else "none"

    def discount(self, offer):
        return PRICES[self.plan] * OFF.get(offer, 0)

    def chance(self, offer):
        """Nobody in the company knows that discounts win the new, calls calm the angry, and reminders irk the loyal."""
        is_new = self.months <= 6
        effects = {"discount-10": 0.8 if is_new else 0.15, "discount-30": 1.9 if is_new else 0.3, "none": 0}
        effects |= {"reminder": -0.5 if self.months > 24 else 0.45, "call": 1.7 if self.tickets >= 2 else 0.15}
        return 1 / (1 + math.exp(0.45 * self.tickets - 0.5 * math.log(self.months / 10) - 0.3 - effects[offer]))

    def worth(self, offer):
        return self.chance(offer) * (PRICES[self.plan] - self.discount(offer)) - COSTS.get(offer, 0.05)


class Company:
    def __init__(self, kafka, registry_url, offers_topic, today):
        self.today, self.dice, self.customers = today, random.Random(1), 0
        self.calls, self.discounts, self.forbidden = Counter(), Counter(), 0  # by day; by month
        self.gains = {False: [], True: []}  # over doing nothing, by whether it was in the control group
        self._coming = []
        servers = {"bootstrap.servers": kafka, "log_level": 0}
        admin, names = AdminClient(servers), ("accounts", "tickets", "renewals_due", "payments", "unsubscribes")
        for made in admin.create_topics([NewTopic(name, 1) for name in names]).values():
            made.result()
        self._producer = Producer(servers | {"enable.idempotence": True, "max.in.flight": 1})
        self._offers = Consumer(servers | {"group.id": "sender", "auto.offset.reset": "earliest"})
        self._offers.subscribe([offers_topic])
        fields = [{"name": name, "type": type} for name, type in PAYMENT.items()]
        schema = json.dumps({"type": "record", "name": "Payment", "fields": fields})
        self._avro = AvroSerializer(SchemaRegistryClient({"url": registry_url}), schema)

    def look_back(self, path, days=730):
        """Fills the topics with its past, in which it has grown twentyfold, and writes what it sent to a table."""
        with path.open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["renewal", "customer", "sent_at", "offer", "off"])
            for ago in range(days, 0, -1):
                for each in self._due_on(self.today - ago * DAY, round(A_DAY / 20 ** (ago / days))):
                    self._respond(each, offer := each.usual_offer())
                    table.writerow([f"renewal-{each.id}", each.id, each.due.isoformat(), offer, OFF.get(offer)])
                self._publish_until(self.today - ago * DAY)
        self.let_pass(0)

    def work(self, days):
        """Sends each customer who is due what the topic of offers says."""
        due = [each for day in range(days) for each in self._due_on(self.today + day * DAY, A_DAY)]
        self.let_pass(days)
        for each in due:
            renewal = {"renewal": f"renewal-{each.id}", "customer": each.id, "due_at": each.due.isoformat()}
            self._producer.produce("renewals_due", json.dumps(renewal | {"usual_offer": each.usual_offer()}))
        waiting, deadline = {f"renewal-{each.id}": each for each in due}, time.monotonic() + 600
        while waiting:
            assert time.monotonic() < deadline, "no offers come"
            record = self._offers.poll(0.1)
            reply = json.loads(record.value()) if record and not record.error() else {}
            if customer := waiting.pop(reply.get("echo", {}).get("renewal"), None):
                self._send(customer, (reply["strategy"] or {"type": "none"})["type"], reply.get("holdout", False))
        self.let_pass(0)

    def let_pass(self, days):
        self.today += days * DAY
        self._publish_until(self.today)
        self._producer.flush()

    def true_gain(self):
        """For 30 days, were everybody treated as those outside the control group are."""
        return 30 * A_DAY * (fmean(self.gains[False]) - fmean(self.gains[True]))

    def close(self):
        self._offers.close()

    def _send(self, customer, offer, is_control):
        self.calls[customer.due.date()] += offer == "call"
        self.discounts[f"{customer.due:%Y-%m}"] += customer.discount(offer)
        self.forbidden += offer in OFF and not customer.may_have_a_discount
        sent = "none" if self.dice.random() < SENDER_FAILS else offer
        self.gains[is_control].append(customer.worth(sent) - customer.worth("none"))
        self._respond(customer, sent)

    def _respond(self, customer, offer):
        """Nobody reports a payment that did not come."""
        dice, about = self.dice, {"customer": customer.id}
        if dice.random() < customer.chance(offer):
            at, amount = customer.due + dice.uniform(2, 10) * DAY, PRICES[customer.plan] - customer.discount(offer)
            payment = about | {"payment": f"payment-{customer.id}", "amount": round(Decimal(amount), 2), "paid_at": at}
            self._later(at, "payments", self._avro(payment, SerializationContext("payments", MessageField.VALUE)))
        if dice.random() < UNSUBSCRIBING.get(offer, 0.015):
            at = customer.due + dice.random() * DAY
            self._later(at, "unsubscribes", json.dumps(about | {"at": at.isoformat()}))

    def _due_on(self, day, count):
        dice = self.dice
        for number in range(count):
            self.customers += 1
            plan, country = dice.choices(list(PRICES), [1, 4, 3, 2])[0], dice.choice(["US", "US", "DE", "FR", "BR"])
            months, tickets = int(dice.expovariate(1 / 18)) + 1, dice.choices(range(5), [60, 15, 10, 10, 5])[0]
            customer = Customer(f"c{self.customers}", day + DAY * number / count, plan, country, months, tickets)
            self._tell_of(customer)
            yield customer

    def _tell_of(self, customer):
        """Some change their plan, before the renewal or after it, and some complain only afterwards."""
        dice, due, joined = self.dice, customer.due, customer.due - 30 * customer.months * DAY
        plans = [(joined, customer.plan)]
        if (luck := dice.random()) < 0.05:
            plans = [(joined, "student"), (due - 20 * DAY, customer.plan)]
        elif luck < 0.1:
            plans.append((due + 20 * DAY, "family"))
        for at, plan in plans:
            row = {"id": customer.id, "plan": plan, "price": PRICES[plan], "country": customer.country}
            change = {"op": "c" if at == joined else "u", "source": {"ts_ms": round(at.timestamp() * 1000)}}
            change["after"] = row | {"signed_up_at": joined.isoformat()}
            self._later(at, "accounts", json.dumps(change), json.dumps({"id": customer.id}))
        times = [due - dice.uniform(1, 29) * DAY for _ in range(customer.tickets)] + [due + DAY] * (luck > 0.9)
        for number, at in enumerate(times):
            ticket = {"ticket": f"{customer.id}-{number}", "customer": customer.id, "opened_at": at.isoformat()}
            self._later(at, "tickets", json.dumps(ticket))

    def _later(self, time, topic, value, key=None):
        self._coming.append((time, topic, value, key))

    def _publish_until(self, time):
        for _, topic, value, key in [each for each in self._coming if each[0] < time]:
            self._producer.produce(topic, value, key)
        self._producer.poll(0)
        self._coming = [each for each in self._coming if each[0] >= time]
