"""Routes each prompt to a cheap or a dear language model, by its text. The models here are simulated.

python examples/model_routing.py
"""

import random
import tempfile

import gesa

PRICES = {"small": 0.001, "large": 0.02}  # dollars a call
EASY = ["Translate '{}' into French", "Write a short greeting card about {}"]
HARD = ["Prove that scheduling {} is NP-complete", "Find the race condition in my threaded code for {}"]
TOPICS = ["trains", "gardens", "invoices", "weddings", "chess games", "deliveries"]


def answers_well(model, is_hard):
    return random.random() < (0.2 if model == "small" and is_hard else 0.9)


random.seed(1)
settings = {"reward_weights": {"dollars": -15}}  # a good answer is worth about 7 cents
with tempfile.TemporaryDirectory() as folder, gesa.open(folder, defaults=settings) as memory:
    for number in range(300):
        is_hard = random.random() < 0.5
        prompt = random.choice(HARD if is_hard else EASY).format(random.choice(TOPICS))
        advice = memory.recommend({"domain": "routing", "text": prompt}, PRICES, id=str(number))
        model = advice.strategy.type
        memory.record_action(advice.event)
        result = {"success": answers_well(model, is_hard), "metrics": {"dollars": PRICES[model]}}
        memory.record_outcome({"episodeId": advice.event.id} | result)

    for prompt in "Translate 'good morning' into French", "Prove that scheduling exams is NP-complete":
        print(memory.recommend({"domain": "routing", "text": prompt}, max_exploration=0).strategy.type, "<-", prompt)
