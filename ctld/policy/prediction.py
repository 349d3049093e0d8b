"""The factor for jobs that are predicted to be small. Predictions only order the queue."""

import numpy as np

from ctld.model.layout import Floats

# The CPU-seconds at which the factor reaches 0: a million CPUs for eleven days.
_LARGEST_AREA = 1e12


def predicted_run_s(recent_runs_s: tuple[float, ...]) -> float:
    """A user with no history is taken at the word of the time limit."""
    return sum(recent_runs_s) / len(recent_runs_s) if recent_runs_s else np.inf


def smallness(cpus: Floats, predicted_s: Floats, limit_s: Floats) -> Floats:
    area = np.minimum(cpus * np.minimum(predicted_s, limit_s), _LARGEST_AREA)
    factor: Floats = 1 - np.log1p(area) / np.log1p(_LARGEST_AREA)
    return factor
