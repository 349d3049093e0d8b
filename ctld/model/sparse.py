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

    def __setitem__(self, job_id: int, value: int) -> None:
        page = self._pages.get(job_id >> _BITS)
        if page is None:
            page = self._pages[job_id >> _BITS] = _EMPTY[:]
        page[job_id % _PAGE] = value
        if not value and page == _EMPTY:
            del self._pages[job_id >> _BITS]

    def take(self, job_ids: list[int]) -> NDArray[np.int64]:
        find = self._pages.get
        return np.array([find(each >> _BITS, _EMPTY)[each % _PAGE] for each in job_ids], np.int64)
