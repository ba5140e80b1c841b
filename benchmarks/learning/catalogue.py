"""Regret among 200 offers with features, of which a tenth is replaced every 500 rounds."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import ask, best_by_name, empty_memory, play_late, run_all, tell
from tests.support.shop import POSITIONS, Shop

ROUNDS = 3000
_EXPLORATIONS = "--epsilon 0.05", "--squarecb --gamma_scale 1000", "--squarecb --gamma_scale 10000"
_RATES = "-l 0.5", "-l 0.02"


def gesa(visits, count, _):
    with empty_memory() as memory:

        def choose(round):
            offers, features, *_ = visits[round]
            slots = ask(memory, round, {"features": features}, offers, count=count)
            types = [each["type"] for each in offers]
            return [types.index(each.strategy.type) for each in slots], slots

        def learn(round, chosen, slots):
            for slot, click in zip(slots, _clicks(visits[round], chosen), strict=True):
                tell(memory, round, slot, click)

        return play_late(len(visits), choose, learn)


def vowpal_wabbit(visits, count, options):
    """With one slot it is `cb_explore_adf`, and with several `ccb_explore_adf`."""
    from vowpalwabbit import Workspace

    workspace = Workspace(f"--{'c' * (count > 1)}cb_explore_adf -q sa -b 22 --quiet {options}")
    dice, described, (shared, action) = (
        np.random.default_rng(0),
        {},
        ("ccb shared", "ccb action ") if count > 1 else ("shared", ""),
    )

    def choose(round):
        offers, features, *_ = visits[round]
        for each in offers:
            if each["type"] not in described:
                described[each["type"]] = f"{action}|a {_spelt(each['features'])} |i {each['type']}"
        lines = [f"{shared} |s {_spelt(features)}", *(described[each["type"]] for each in offers)]
        if count > 1:
            slots = workspace.predict([*lines, *(f"ccb slot |p slot{at}" for at in range(count))])
            return [each[0][0] for each in slots], [each[0][1] for each in slots], lines
        chances = np.maximum(workspace.predict(lines), 0)
        at = dice.choice(len(chances), p=chances / chances.sum())
        return [at], [chances[at]], lines

    def learn(round, chosen, chances, lines):
        for slot, (at, chance, click) in enumerate(zip(chosen, chances, _clicks(visits[round], chosen), strict=True)):
            if count > 1:
                lines.append(f"ccb slot {at}:{-click}:{chance} |p slot{slot}")
            else:
                lines[at + 1] = f"0:{-click}:{chance} {lines[at + 1]}"
        workspace.learn(lines)

    return play_late(len(visits), choose, learn)


CONTENDERS = [("gesa", gesa, None), *(("VW", vowpal_wabbit, " ".join(each)) for each in product(_EXPLORATIONS, _RATES))]


def trial(count, contender, seed):
    """The clicks that were to be expected, less those of the best choice."""
    shop, visits, (_, play, settings) = Shop(seed), [], contender
    for round in range(ROUNDS):
        if round and not round % 500:
            shop.replace_a_tenth()
        visits.append((shop.offers, *shop.visitor()))
    played = zip(visits, play(visits, count, settings), strict=True)
    return np.mean(
        [(c[chosen] - np.sort(c)[::-1][:count]) @ POSITIONS[:count] for (_, _, c, _), (chosen, *_) in played]
    )


def measure(options):
    rows = []
    for count in 1, 3:
        losses = run_all(trial, product([count], CONTENDERS, range(options.other_seeds)), options)
        means = np.reshape(losses, (len(CONTENDERS), -1)).mean(1)
        ours, theirs = best_by_name([(name, mean) for (name, *_), mean in zip(CONTENDERS, means, strict=True)]).values()
        rows.append([f"{count} of 200", f"{-ours:.3f}", f"{-theirs:.3f}", f"{ours / theirs - 1:+.0%}"])
    print_table(["Regret a round", "gesa", "Vowpal Wabbit", "Against it"], rows)


def _clicks(visit, chosen):
    _, _, chances, luck = visit
    return (luck[: len(chosen)] < chances[chosen] * POSITIONS[: len(chosen)]) * 1.0


def _spelt(features):
    return " ".join(f"{name}{'=' if isinstance(value, str) else ':'}{value}" for name, value in features.items())
