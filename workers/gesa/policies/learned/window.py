"""A domain's latest lessons, in the order in which their outcomes were observed."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from operator import attrgetter

from gesa.policies.learned.examples import Lesson
from gesa.policies.learned.model import ROOM

_ORDER = attrgetter("order")
_OBSERVED = attrgetter("observed")


class Window:
    def __init__(self, size: int, lessons: Iterable[Lesson]) -> None:
        self.size = size
        found = sorted(lessons, key=_ORDER)
        # While a correction is being written, an episode may stand at two places.
        self._by_id = {lesson.id: lesson for lesson in sorted(found, key=attrgetter("action_revision"))}
        self.lessons = [lesson for lesson in found if self._by_id[lesson.id] is lesson]
        self.nbytes = sum(lesson.nbytes for lesson in self.lessons)
        # Once a lesson has been left out, so must be all before it, or there would be a hole.
        self._floor = self.lessons[0].order if len(found) >= capacity(size) else None

    def admits(self, order: tuple[int, int, str]) -> bool:
        return self._floor is None or order >= self._floor

    def add(self, lesson: Lesson) -> None:
        insort(self.lessons, lesson, key=_ORDER)
        self._by_id[lesson.id] = lesson
        self.nbytes += lesson.nbytes
        if len(self.lessons) > capacity(self.size):
            self.remove(self.lessons[0])
            self._floor = self.lessons[0].order

    def held(self, id: str) -> Lesson | None:
        return self._by_id.get(id)

    def remove(self, lesson: Lesson) -> None:
        del self.lessons[bisect_left(self.lessons, lesson.order, key=_ORDER)], self._by_id[lesson.id]
        self.nbytes -= lesson.nbytes

    def split(self, episodes: int, as_of: int | None) -> tuple[list[Lesson], list[Lesson]] | None:
        """The lessons to fit, and those to learn one by one after. None if too few are held.

        Where the line falls depends on the domain's number of episodes alone, so that a restart draws it alike.
        """
        end = len(self.lessons) if as_of is None else bisect_right(self.lessons, as_of, key=_OBSERVED)
        if self._floor is None:
            episodes = end
        line = end - episodes % min(ROOM, 1 << max(episodes.bit_length() - 4, 0))
        if self._floor is not None and line < self.size:
            return None
        return self.lessons[max(line - self.size, 0) : line], self.lessons[line:end]


def capacity(size: int) -> int:
    """With some to spare, for corrections that move lessons out."""
    return size + size // 8 + ROOM
