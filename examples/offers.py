"""Shows each visitor 3 offers of a catalogue, and then ranks offers that were never shown. The visitors are simulated.

python examples/offers.py
"""

import random
import tempfile

import gesa

TASTES = {"runner": "shoes", "reader": "books", "cook": "pans"}
START = 1_780_000_000  # a simulated clock makes every run the same


def offer(name, category):
    return {"type": name, "features": {"category": category, "price": random.randint(10, 90)}}


def clicks(visitor, shown):
    return random.random() < (0.7 if shown.features["category"] == TASTES[visitor] else 0.1) / (1 + shown.slot)


random.seed(1)
catalogue = [offer(f"offer-{number}", random.choice([*TASTES.values(), "toys"])) for number in range(60)]
with tempfile.TemporaryDirectory() as folder, gesa.open(folder) as memory:
    for number in range(250):
        now = START + 60 * number
        visitor = random.choice(list(TASTES))
        context = {"domain": "offers", "features": {"visitor": visitor}}
        for slot in memory.recommend(context, catalogue, count=3, id=str(number), as_of=now).slots:
            memory.record_action(slot.event)
            clicked = clicks(visitor, slot.strategy)
            memory.record_outcome({"episodeId": slot.event.id, "success": clicked, "observedAt": now + 1})

    new = [offer(f"new-{category}", category) for category in TASTES.values()]
    for visitor in TASTES:
        context = {"domain": "offers", "features": {"visitor": visitor}}
        print(visitor, "->", memory.recommend(context, new, max_exploration=0, as_of=now + 60).strategy.type)
