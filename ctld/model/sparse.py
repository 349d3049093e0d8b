"""A map from job id to a number, in a tenth of a dict's memory, since ids come in runs."""

from array import array

import numpy as np
from numpy.typing import NDArray

_BITS = 6
_PAGE = 1 << _BITS
_EMPTY = array("q", bytes(8 * _PAGE))


class SparseColumn:
    """What has not been set is 0."""

    def __init__(self, ids: NDArray[np.int64], values: NDArray[np.int64]) -> None:
        numbers, places = np.unique(ids >> _BITS, return_inverse=True)
        table = np.zeros((len(numbers), _PAGE), np.int64)
        table[places, ids % _PAGE] = values
        pages = (array("q", row.tobytes()) for row in table)
        self._pages = dict(zip(numbers.tolist(), pages, strict=True))

    def __getitem__(self, job_id: int) -> int:
        return self._pages.get(job_id >> _BITS, _EMPTY)[job_id % _PAGE]

    def swap(self, job_id: int, value: int) -> int:
        """Returns the value that was there. A page that is emptied stays."""
        page = self._pages.get(job_id >> _BITS)
        if page is None:
            if not value:
                return 0
            page = self._pages[job_id >> _BITS] = _EMPTY[:]
        old = page[place := job_id % _PAGE]
        page[place] = value
        return old

    def take(self, job_ids: list[int]) -> NDArray[np.int64]:
        find = self._pages.get
        return np.array([find(each >> _BITS, _EMPTY)[each % _PAGE] for each in job_ids], np.int64)
