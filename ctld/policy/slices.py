"""Long passes are generators that yield wherever it is safe to let others run."""

from collections.abc import Generator
from typing import cast

type Sliced[T] = Generator[None, None, T]


def finish[T](work: Sliced[T]) -> T:
    """Run a pass to its end with no pause."""
    try:
        while True:
            next(work)
    except StopIteration as done:
        return cast(T, done.value)
