"""The episodes that a model is fitted on, gathered from the index's blocks into one set of columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gesa.policies.learned.components import MOST_COMPONENTS, Basis, Vectors
from gesa.policies.learned.examples import COMPONENT, DIMENSION, DRIFT, TAG, Example, FeatureVector, Order
from gesa.policies.learned.timeline import action_times
from gesa.retrieval.columns import COMPLETE, Columns, Rows, unpack_id
from gesa.retrieval.features import LARGEST, OWN, FeatureKey, Floats, as_numbers
from gesa.retrieval.reader import Citation

Arrays = dict[str, NDArray[Any]]

_MOST_FEATURES = 320
_MOST_VALUES = 8_000_000  # episodes times features
_ORDER = "observed", "sequence", "hash"
_CITED = "id", "version", "action_revision", "outcome_revision"
_TAKEN = *_ORDER, *_CITED, "timestamp", "success", "reward", "base_weight", "traits"


class Table(NamedTuple):
    """Episodes by action, and within that in time order."""

    types: list[str]  # by arm
    arms: Rows
    times: NDArray[np.int64]  # as `action_times` gives them
    ranks: Rows  # in time, among all
    arrays: Arrays
    keys: list[FeatureKey]
    values: Floats  # by key and episode; NaN where it lacks the feature
    since: int | None  # when its first outcome was observed, if there were earlier ones
    last: Order
    own: dict[FeatureKey, Floats]  # the actions' figures, as `numbers_of` names them
    basis: Basis | None  # its components are the last features

    @property
    def components(self) -> range:
        return range(len(self.keys) - (self.basis.axes.shape[1] if self.basis else 0), len(self.keys))


def gather(blocks: Sequence[Columns], line: int, window: int, later: int) -> tuple[Table, list[Example]]:
    """In the order of Example: a table of the `window` episodes before the line, and the `later` ones after it."""
    arrays = {name: np.concatenate([block[name] for block in blocks]) for name in (*_TAKEN, "state")}
    types = sorted({type for block in blocks for type in block.codes["action"]})
    numbers = {type: number for number, type in enumerate(types)}
    actions = np.concatenate([np.array([*map(numbers.get, b.codes["action"])])[b["action"]] for b in blocks])
    complete = np.flatnonzero(arrays["state"] == COMPLETE)
    ordered = complete[np.lexsort([arrays[name][complete] for name in reversed(_ORDER)])]
    rows, following = ordered[max(line - window, 0) : line], ordered[line : line + later]
    since = int(arrays["observed"][rows[0]]) if len(rows) == window else None
    observed, sequence, hash = (int(arrays[name][rows[-1]]) for name in _ORDER)

    features = [
        (key, start + held.astype(np.intp), values)
        for start, block in zip(accumulate(map(len, blocks), initial=0), blocks, strict=False)
        for key, held, values in _features(block)
    ]
    keys = _commonest(features, rows, len(actions))
    vectors = Vectors(blocks)
    rows = rows[_latest_of_each(actions[rows], _MOST_VALUES // max(len(keys) + MOST_COMPONENTS * bool(vectors), 1))]
    keys = _commonest(features, rows, len(actions))  # again, as some may have been in the dropped rows alone
    times = action_times(*(arrays[name][rows] for name in ("timestamp", "observed", "traits")))
    in_time = np.lexsort((arrays["hash"][rows], times))
    ranks = np.argsort(actions[rows[in_time]], kind="stable")
    rows, times = rows[in_time][ranks], times[in_time][ranks]
    used, arms = np.unique(actions[rows], return_inverse=True)

    values = _tabulate(features, keys, np.concatenate((rows, following)), len(actions))
    layout = tuple(keys)
    examples = [
        _example(
            arrays,
            row,
            types[actions[row]],
            FeatureVector(layout, values[:, len(rows) + at].tobytes(), vectors.meaning_at(row)),
        )
        for at, row in enumerate(following.tolist())
    ]
    values, basis = values[:, : len(rows)], None
    if own := {key: each for key, each in zip(keys, values, strict=True) if key[0].startswith(OWN)}:
        keys, values = [key for key in keys if key not in own], values[[key not in own for key in keys]]
    if vectors and (found := vectors.components(rows)):
        basis, values = found[0], np.concatenate((values, found[1]))
        keys = [*keys, *((f"{COMPONENT}{number}", True) for number in range(len(found[1])))]
    taken, last = {name: arrays[name][rows] for name in _TAKEN}, (observed, sequence, hash)
    return Table([types[n] for n in used], arms, times, ranks, taken, keys, values, since, last, own, basis), examples


def citation_at(arrays: Arrays, row: int, log_score: float = 0.0) -> Citation:
    """Without its scope."""
    id, version, action_revision, outcome_revision = (arrays[name].item(row) for name in _CITED)
    return Citation("", unpack_id(id), version, action_revision, outcome_revision, log_score)


def _example(arrays: Arrays, row: int, type: str, situation: FeatureVector) -> Example:
    observed, sequence, hash, *_, timestamp, success, reward, weight, traits = (arrays[n].item(row) for n in _TAKEN)
    citation = citation_at(arrays, row)
    return Example((observed, sequence, hash), citation, timestamp, type, situation, success, reward, weight, traits)


def _features(block: Columns) -> Iterator[tuple[FeatureKey, NDArray[Any], Floats]]:
    """Each with the rows that have it, as `feature_vector` names them."""
    yield from ((key, *pair) for key, pair in block.features.items())
    drifting = np.flatnonzero(~np.isnan(block["drift"]))
    yield (DRIFT, True), drifting, block["drift"][drifting].clip(-LARGEST, LARGEST)
    hashes = [as_numbers({"": name})["", False] if name else np.nan for name in block.codes["dimension"]]
    dimensions = np.array(hashes)[block["dimension"]]
    yield (DIMENSION, False), np.flatnonzero(dimensions == dimensions), dimensions[dimensions == dimensions]
    codes = defaultdict(list)
    for tags, code in block.codes["tags"].items():
        for tag in tags:
            codes[tag].append(code)
    for tag, own in codes.items():
        rows = np.flatnonzero(np.isin(block["tags"], own))
        yield (TAG + tag, False), rows, np.full(len(rows), as_numbers({"": True})["", False])


def _commonest(features: Sequence[tuple[FeatureKey, Rows, Floats]], rows: Rows, size: int) -> list[FeatureKey]:
    wanted, counts = np.zeros(size, bool), Counter[FeatureKey]()
    wanted[rows] = True
    for key, held, _ in features:
        counts[key] += int(np.count_nonzero(wanted[held]))
    return sorted(sorted(+counts, key=lambda key: (-counts[key], key))[:_MOST_FEATURES])


def _latest_of_each(actions: Rows, most: int) -> NDArray[np.bool_]:
    """Only the busiest actions lose episodes, and those their oldest."""
    if len(actions) <= most:
        return np.ones(len(actions), bool)
    counts, grouped = np.bincount(actions), np.argsort(actions, kind="stable")
    newer = np.empty(len(actions), np.intp)
    newer[grouped] = np.repeat(counts.cumsum(), counts) - np.arange(len(actions))
    return np.asarray(newer <= max(int(np.searchsorted(np.bincount(newer).cumsum(), most, "right")) - 1, 1))


def _tabulate(
    features: Sequence[tuple[FeatureKey, Rows, Floats]], keys: list[FeatureKey], rows: Rows, size: int
) -> Floats:
    index, position = {key: at for at, key in enumerate(keys)}, np.full(size, -1)
    position[rows] = np.arange(len(rows))
    values = np.full((len(keys), len(rows) + 1), np.nan)  # the last takes what is not wanted
    for key, held, own in features:
        if key in index:
            values[index[key], position[held]] = own
    return values
