"""Regret among 200 offers with features, of which a tenth is replaced every 500 rounds."""

from itertools import product

import numpy as np

from benchmarks.harness import print_table
from benchmarks.learning.common import LATE, mean_by_name, play_late
from tests.support.shop import POSITIONS, Shop
from tests.support.simulation import Simulation

ROUNDS = 3000
_EXPLORATIONS = "--epsilon 0.05", "--squarecb --gamma_scale 1000", "--squarecb --gamma_scale 10000"
_RATES = "-l 0.5", "-l 0.02"


def gesa(visits, count, _):
    """It refits every 50 rounds, and catches up every 10."""
    offers, dice = (
        {each["type"]: each["features"] for own, *_ in visits[::500] for each in own},
        np.random.default_rng(0),
    )
    rounds, places, played = np.arange(len(visits) * count) // count, {name: at for at, name in enumerate(offers)}, []
    contexts, described = _columns([visits[each][1] for each in rounds]), _columns(list(offers.values()))
    simulation = Simulation(len(offers), 60 * rounds, contexts, offers=described)
    simulation.slots[:] = np.arange(len(rounds)) % count
    for first in range(0, len(visits), 10):
        if first:
            (simulation.catch_up if first % 50 and simulation.model else simulation.refit)(first * count, 60 * first)
        offered = np.array([places[each["type"]] for each in visits[first][0]])
        for round, chosen in enumerate(
            simulation.slates(np.arange(first, first + 10) * count, offered, count, dice), first
        ):
            played.append((chosen,))
            simulation.actions[round * count : (round + 1) * count] = offered[chosen]
            for row, click in enumerate(_clicks(visits[round], chosen), round * count):
                simulation.tell(row, 60 * (round + LATE), click)
    return played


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
        ours, theirs = mean_by_name(trial, [count], CONTENDERS, options).values()
        rows.append([f"{count} of 200", f"{-ours:.3f}", f"{-theirs:.3f}", f"{ours / theirs - 1:+.0%}"])
    print_table(["Regret a round", "gesa", "Vowpal Wabbit", "Against it"], rows)


def _columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def _clicks(visit, chosen):
    _, _, chances, luck = visit
    return (luck[: len(chosen)] < chances[chosen] * POSITIONS[: len(chosen)]) * 1.0


def _spelt(features):
    return " ".join(f"{name}{'=' if isinstance(value, str) else ':'}{value}" for name, value in features.items())
