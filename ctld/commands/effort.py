"""A budget for the work that one request may cause.

A few bytes can stand for 200,000 hosts or 100,000 ranges. Each is within its own bound, but a
request may hold thousands, and the job store serves nobody else until it has been decided.
"""

from ctld.commands.registry import Refusal
from ctld.model import spans
from protocol import hostlist

MAX_EFFORT = 5_000_000  # A unit is about the work of naming one host.
_PER_DEPENDENCY_TERM = 20
_PER_RANGE = 2


class Effort:
    def __init__(self) -> None:
        self._left = MAX_EFFORT
        self._host_lists: set[str] = set()

    def spend(self, units: int) -> None:
        if units and self._left <= 0:
            raise Refusal("this request is too much work: send it in smaller parts", "too_large")
        self._left -= units

    def on_hosts(self, text: str) -> None:
        if "[" in text and text not in self._host_lists:
            self.spend(len(text))
            try:
                self._left -= len(hostlist.expand(text))
            except ValueError:
                self._left -= hostlist.MAX_HOSTS if text.count("[") > 1 else 0
            self._host_lists.add(text)

    def on_dependency(self, text: str) -> None:
        self.spend(_PER_DEPENDENCY_TERM * sum(map(text.count, ":,?")))

    def on_indexes(self, text: str) -> None:
        """Only a range with a step can fall into more pieces than were typed."""
        pieces = text.count(",")
        if ":" in text:
            longest = max(map(len, text.replace("-", ":").replace(",", ":").split(":")))
            pieces += min(spans.MAX_RANGES, (pieces + 1) * 10 ** min(longest, 6))
        self.spend(_PER_RANGE * pieces)
