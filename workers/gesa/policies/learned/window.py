"""A domain's latest examples, in the order in which their outcomes were observed."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from operator import attrgetter

from gesa.policies.learned.examples import Example
from gesa.policies.learned.model import ROOM

_ORDER = attrgetter("order")
_OBSERVED = attrgetter("observed")


class Window:
    def __init__(self, size: int, examples: Iterable[Example]) -> None:
        self.size = size
        found = sorted(examples, key=_ORDER)
        # While a correction is being written, an episode may stand at two positions.
        self._by_id = {example.id: example for example in sorted(found, key=attrgetter("action_revision"))}
        self.examples = [example for example in found if self._by_id[example.id] is example]
        self.nbytes = sum(example.nbytes for example in self.examples)
        # Once an example has been left out, so must be all before it, or there would be a hole.
        self._floor = self.examples[0].order if len(found) >= capacity(size) else None

    def admits(self, order: tuple[int, int, str]) -> bool:
        return self._floor is None or order >= self._floor

    def add(self, example: Example) -> None:
        insort(self.examples, example, key=_ORDER)
        self._by_id[example.id] = example
        self.nbytes += example.nbytes
        if len(self.examples) > capacity(self.size):
            self.remove(self.examples[0])
            self._floor = self.examples[0].order

    def held(self, id: str) -> Example | None:
        return self._by_id.get(id)

    def remove(self, example: Example) -> None:
        del self.examples[bisect_left(self.examples, example.order, key=_ORDER)], self._by_id[example.id]
        self.nbytes -= example.nbytes

    def split(self, episodes: int, as_of: int | None) -> tuple[list[Example], list[Example]] | None:
        """The examples to fit, and those to learn one by one after. None if too few are held.

        Where the line falls depends on the domain's number of episodes alone, so that a restart draws it alike.
        """
        end = len(self.examples) if as_of is None else bisect_right(self.examples, as_of, key=_OBSERVED)
        if self._floor is None:
            episodes = end
        line = end - episodes % min(ROOM, 1 << max(episodes.bit_length() - 4, 0))
        if self._floor is not None and line < self.size:
            return None
        return self.examples[max(line - self.size, 0) : line], self.examples[line:end]


def capacity(size: int) -> int:
    """With some to spare, for corrections that move examples out."""
    return size + size // 8 + ROOM
