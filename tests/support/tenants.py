"""Tenants that all use the same few ids."""

from tests.support.events import action, at, outcome
from tests.support.turns import control, turn

IDS = [str(number) for number in range(8)]


def random_steps(dice, scope, count, erasures):
    """Pairs of a client's method and its argument: duplicates, corrections, conflicts, rubbish and erasures."""
    steps = []
    for number in range(count):
        id, revision, mark = dice.choice(IDS), dice.choice([1, 1, 1, 2, 3]), f"{scope} {dice.randrange(2)}"
        result = outcome(id, dice.random() < 0.8, notes=mark, revision=dice.choice([1, 1, 2]))
        done = action(id, mark, dice.choice(["ops", "ops", "sales"]), revision=revision)
        chat = dice.choice("cd")
        method, event = dice.choice(
            [
                *[("record_action", done), ("record_outcome", result)] * 3,
                ("record_action", done | {"outcome": result}),
                ("record_action", done | {"baseWeight": 9}),
                ("record_outcome", result | {"reward": "much"}),
                ("record_turn", turn(f"t{number}", dice.choice(["user", "assistant", "nobody"]), mark, 0, chat)),
                ("record_turn", control(f"t{number}", chat, close="finalize", outcome=result, timestamp=at())),
            ]
        )
        steps.append((method, event | {"scope": scope}))
    for _ in range(erasures):
        names = [{"episode": dice.sample(IDS, 2)}, {"domain": "sales"}, {"conversation": "c"}]
        named = dice.choice(names + [{}] * (bool(scope) and erasures > 1))
        steps.insert(dice.randrange(count // 2, count), ("forget", named | {"scope": scope}))
    return steps


def take_step(client, step):
    method, argument = step
    return client.forget(**argument) if method == "forget" else getattr(client, method)(argument)


def view_of(client, scope):
    """All that the scope can see, but for when and where it was recorded."""
    asked = {"scope": scope, "id": "q"}
    gets = [client.get(id, history=True, **asked) for id in IDS]
    rejects = (each for each in client.rejects() if (each.scope or "") == scope)
    return {
        "get": [(each.status, each.episode, [past.event for past in each.history or ()]) for each in gets],
        "retrieve": client.retrieve("ops", cross_domain=True, as_of=at(2), **asked),
        "recommend": client.recommend("ops", [f"{scope} 0", f"{scope} 1"], as_of=at(2), **asked),
        "export": list(client.export(scope=scope)),
        "rejects": sorted((each.reason, each.message, each.original) for each in rejects),
    }
