"""The factor for jobs that are predicted to be small. Predictions only order the queue."""

import functools
import math

import numpy as np

from ctld.model.job_events import RECENT_RUNS_KEPT
from ctld.model.layout import Floats

# The CPU-seconds at which the factor reaches 0: a million CPUs for eleven days.
_LARGEST_AREA = 1e12
# Nobody minds whether a job took one second or ten.
_SHORTEST_RUN_S = 10.0
_WEIGHT_OF_LIMIT = 1 / (RECENT_RUNS_KEPT + 1)


@functools.lru_cache(maxsize=16384)
def predicted_run_s(recent_runs_s: tuple[float, ...]) -> float:
    """The geometric mean: run times span five decades, so one long run must not hide the rest.

    A user with no history is taken at the word of the time limit.
    """
    runs_s = [max(run_s, _SHORTEST_RUN_S) for run_s in recent_runs_s]
    return math.exp(sum(map(math.log, runs_s)) / len(runs_s)) if runs_s else math.inf


def smallness(cpus: Floats, predicted_s: Floats, limit_s: Floats) -> Floats:
    """From 0 to 1. The job's own time limit counts as one more run, and caps the prediction."""
    share_of_limit = np.minimum(predicted_s / limit_s, 1) ** (1 - _WEIGHT_OF_LIMIT)
    area = np.minimum(cpus * limit_s * share_of_limit, _LARGEST_AREA)
    factor: Floats = 1 - np.log1p(area) / np.log1p(_LARGEST_AREA)
    return factor
