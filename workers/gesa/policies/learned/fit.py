"""One fit of a domain: its model, and what it takes to ask that model, to cite its rows and to tune with it."""

import pkgutil
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from more_itertools import unique_everseen

from gesa.blocking import unlocked
from gesa.learning import Candidates, Contexts, Prediction, fit
from gesa.learning.dataset import Flags, Floats
from gesa.learning.tuning import Process, fit_tuner
from gesa.learning.values import arrays_of
from gesa.messages import times
from gesa.messages.events import Action, Features
from gesa.policies.learned.datasets import Arrays, Gathered, gather, gather_later
from gesa.policies.learned.line import Moment, Snapshot
from gesa.policies.learned.threads import one_thread
from gesa.policies.tuning import Box
from gesa.retrieval.columns import DETAILED, Columns, Rows, unpack_id
from gesa.retrieval.reader import Citation
from gesa.settings import DomainSettings

_MOST_TUNERS = 64
_MOST_DESCRIBED = 5000


class OwnModel(Protocol):
    """What a user's own learner returns."""

    def predict(self, contexts: Contexts, candidates: Candidates) -> Sequence[Floats]:
        """Returns the rewards' means and the variances of those means, each by context and candidate."""


class _Citable(NamedTuple):
    """By row of a Dataset."""

    arrays: Arrays
    are_answered: Flags
    drivers: Floats  # the values of the model's driving features
    detailed: set[int]  # the actions that have had a description or parameters


class Fit:
    """Making one touches nothing but its snapshot, so any thread may."""

    def __init__(self, snapshot: Snapshot, settings: DomainSettings, tuned: Sequence[tuple[str, Box]] = ()) -> None:
        """`tuned` are the actions and ranges that queries will probably name."""
        self._began, self._settings = time.monotonic(), settings
        self.line, self.decisions = snapshot.moment.line, snapshot.moment.decisions
        with one_thread():
            gathered = gather(snapshot, settings)
            self.model = self._fitted = fit(gathered.dataset)
            self.is_own = is_own = settings.policy != "learned"
            self._own: OwnModel | None = pkgutil.resolve_name(settings.policy)(gathered.dataset) if is_own else None
        self.layout, self._citable = gathered.layout, [self._to_cite(gathered)]
        self.places = {type: at for at, type in enumerate(self.layout.types)}
        self._tuners: OrderedDict[tuple[str, object], tuple[Box, Process | None]] = OrderedDict()
        self._described: dict[str, tuple[Features, Floats]] = {}
        self._nbytes = sum(each.nbytes for each in arrays_of((self.model, *gathered.arrays.values())))
        if is_own:  # a learner that cannot predict must fail here, where the last model can stand in
            first = Contexts(gathered.dataset.features.values[:, :1], gathered.dataset.embeddings[:1])
            self.predict(first, self.layout.no_candidates(np.array([0, -1])))
        for type, box in tuned:
            self.tuner(type, box)
        self._seconds = time.monotonic() - self._began

    @property
    def nbytes(self) -> int:
        return self._nbytes + 250_000 * len(self._tuners)

    @property
    def tuned(self) -> list[tuple[str, Box]]:
        return [(type, box) for (type, _), (box, _) in self._tuners.items()]

    def rests_until(self, times_as_long: float) -> float:
        return self._began + (1 + times_as_long) * self._seconds

    def follow(self, moment: Moment, later: Sequence[tuple[Columns, Rows]]) -> "Fit":
        """Learns the decisions that have events after the line. If that fails, it is as it was fitted."""
        self.model, self._citable = self._fitted, self._citable[:1]
        if later:
            gathered = gather_later(later, self.layout, moment, self._settings)
            self.model = self._fitted.learn(gathered.dataset, (moment.newest - self.line.time) / times.SECOND)
            self._citable.append(self._to_cite(gathered))
        self.places, self.decisions = {type: at for at, type in enumerate(self.model.action_types)}, moment.decisions
        return self

    def candidates(self, actions: Sequence[Action]) -> Candidates:
        """A catalogue changes little from query to query, so its values are kept."""
        size = len(self.model.action_types)
        places = np.array([at if (at := self.places.get(each.type, -1)) < size else -1 for each in actions])
        found, held = self.layout.no_candidates(places), self._described
        if len(held) > _MOST_DESCRIBED:
            held.clear()
        given = [at for at, each in enumerate(actions) if each.features] if self.layout.action else []
        for action in map(actions.__getitem__, given):
            if held.get(action.type, (None,))[0] != action.features:
                held[action.type] = action.features or {}, self.layout.describe(action)
        if given:
            found.values[:, given] = np.array([held[actions[at].type][1] for at in given]).T
        return found

    def predict(self, contexts: Contexts, candidates: Candidates) -> Prediction:
        """The means and variances are those of the user's own learner, if there is one."""
        predicted = self.model.predict(contexts, candidates)
        if not self.is_own:
            return predicted
        if self._own is None:
            raise TypeError(f"{self._settings.policy} returned None; expected a model with `predict`")
        known = candidates._replace(
            actions=np.where(candidates.actions < len(self.layout.types), candidates.actions, -1)
        )
        means, variances = (np.asarray(each, float) for each in self._own.predict(contexts, known)[:2])
        if not (means.shape == variances.shape == predicted.means.shape and np.isfinite(means + variances**0.5).all()):
            raise ValueError(
                f"{self._settings.policy} must predict finite means and variances of shape (contexts, candidates)"
            )
        return predicted._replace(means=means, variances=variances, margins=1.96 * variances**0.5)

    def is_detailed(self, action: int) -> bool:
        return any(action in each.detailed for each in self._citable)

    def cite(self, context: Contexts, action: int, count: int) -> tuple[list[Citation], int | None]:
        """Returns the action's nearest answered episodes, and any driving feature whose value none of them has."""
        # The update comes first, as it has the later version of any episode that both have.
        found = [*zip(self._citable, self.model.nearest(context, action), strict=True)][::-1]
        rows, scores = (np.concatenate([own[at] for _, own in found]) for at in (0, 1))
        sources = np.repeat(np.arange(len(found)), [len(own[0]) for _, own in found])
        wanted, unshared = np.concatenate([each.are_answered[own[0]] for each, own in found]), None
        for at, feature in enumerate(self.model.drivers.tolist()):
            value = context.values[feature, 0]
            alike = wanted & np.concatenate([each.drivers[at, own[0]] == value for each, own in found])
            if alike.any():
                wanted = alike
            elif wanted.any() and value == value and unshared is None:
                unshared = feature
        cited, places = [], np.flatnonzero(wanted)
        for at in np.sort(places[np.lexsort((-rows[places], -scores[places]))[: 2 * count]]).tolist():
            id, *versions = (
                found[sources[at]][0].arrays[name].item(rows[at]) for name in ("id", *Citation._fields[2:5])
            )
            cited.append(Citation._make(["", unpack_id(id), *versions, float(scores[at])]))
        return sorted(unique_everseen(cited, lambda each: each.id), key=lambda each: -each.log_score)[:count], unshared

    def tuner(self, type: str, box: Box) -> Process | None:
        """It is fitted on first use."""
        if (key := (type, box.ranges)) not in self._tuners:
            trials, process = self._fitted.trials, None
            if set(box.names) <= set(trials.names):
                with unlocked(), one_thread():
                    rows = np.flatnonzero(trials.actions == self.places.get(type, -1))
                    values = trials.values[rows][:, [trials.names.index(name) for name in box.names]]
                    process = fit_tuner(trials, rows, box.points(values))
            self._tuners[key] = box, process
            if len(self._tuners) > _MOST_TUNERS:
                self._tuners.popitem(last=False)
        return self._tuners[key][1]

    def _to_cite(self, gathered: Gathered) -> _Citable:
        dataset, drivers = gathered.dataset, gathered.dataset.features.values[self._fitted.drivers]
        detailed = np.unique(dataset.actions[gathered.arrays["traits"] & DETAILED > 0])
        return _Citable(gathered.arrays, dataset.are_answered, drivers, set(detailed.tolist()))
