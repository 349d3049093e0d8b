"""The order in which the job store takes its letters: a short one need not wait for bulk work."""

from collections import deque
from collections.abc import Iterator

from ctld.actors.job_store.batch import Batch
from ctld.actors.messages import Perform, Request, Subscribe
from ctld.actors.post import JOB_STORE, Letter, Post

# In events and replies. One command may go beyond either.
MAX_BATCH = 250
_ROOM_FOR_BULK = 48
_MAX_PUT_ASIDE = 64


class Intray:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._put_aside: deque[Letter] = deque()
        self._was_bulk_passed = False

    @property
    def has_more(self) -> bool:
        return bool(self._put_aside)

    def letters(self, first: Letter | None, batch: Batch) -> Iterator[Letter]:
        """Those for this batch, to which the caller adds each before it draws the next."""
        letter = first or self._post.poll(JOB_STORE)
        while letter:
            if _is_bulk(letter):
                self._put_aside.append(letter)
            else:
                yield letter
            if batch.size >= MAX_BATCH or len(self._put_aside) >= _MAX_PUT_ASIDE:
                break
            letter = self._post.poll(JOB_STORE)
        # Short letters get a quick batch to themselves, but not twice running.
        self._was_bulk_passed = batch.size > 0 and not self._was_bulk_passed
        if self._was_bulk_passed:
            return
        full_size = batch.size + _ROOM_FOR_BULK
        while self._put_aside and batch.size < full_size:
            yield self._put_aside.popleft()


def _is_bulk(letter: Letter) -> bool:
    """An actor's letters stay in order: the copy that it gets has all that it asked before."""
    message = letter.message
    return (
        message.is_bulk if isinstance(message, Request) else type(message) in (Perform, Subscribe)
    )
