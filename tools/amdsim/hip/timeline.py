"""Which work a card could still be running, though the simulator did it when it was submitted."""

from collections import defaultdict

Clock = dict[int, int]
"""For each stream, a count of its commands."""


class Timeline:
    def __init__(self) -> None:
        self._follows: defaultdict[int, Clock] = defaultdict(dict)
        self._finished: Clock = {}

    def submit(self, stream: int) -> None:
        self._follows[stream][stream] = self._follows[stream].get(stream, 0) + 1

    def end_of(self, stream: int) -> Clock:
        """Returns all that the stream's next command would come after."""
        return dict(self._follows[stream])

    def wait(self, stream: int, clock: Clock) -> None:
        _advance(self._follows[stream], clock)

    def finish(self, clock: Clock) -> None:
        _advance(self._finished, clock)

    def finish_all(self) -> None:
        for clock in self._follows.values():
            self.finish(clock)

    def has_finished(self, clock: Clock) -> bool:
        return all(self._finished.get(stream, 0) >= count for stream, count in clock.items())

    def precedes(self, clock: Clock, stream: int) -> bool:
        """Whether that work is sure to end before the stream's next command starts."""
        follows = self._follows[stream]
        return self.has_finished({it: n for it, n in clock.items() if follows.get(it, 0) < n})


def _advance(clock: Clock, to: Clock) -> None:
    for stream, count in to.items():
        clock[stream] = max(clock.get(stream, 0), count)
