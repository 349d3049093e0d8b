"""Which CPUs and GPUs a run gets. The controller only counts them."""

from collections import Counter
from collections.abc import Iterable

from ctld.agent.messages import Hardware, Share
from ctld.agent.runs import Run


class Indexes:
    """Hands out the least used, so a resumed job or a superseded attempt never blocks a launch."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._cpu_users: Counter[int] = Counter()
        self._gpu_users: Counter[tuple[str, int]] = Counter()

    def pick_cpus(self, count: int) -> tuple[int, ...]:
        return tuple(
            sorted(sorted(self._hardware.cpu_ids, key=self._cpu_users.__getitem__)[:count])
        )

    def pick_gpus(self, share: Share) -> tuple[int, ...]:
        types = self._gpu_types(share)
        by_use = sorted(types, key=lambda index: self._gpu_users[share.node, index])
        picked: list[int] = []
        # Typed requests go first: an untyped one could take the only GPU that suits them.
        for wanted, count in sorted(share.gpus, reverse=True):
            picked += [i for i in by_use if wanted in ("", types[i]) and i not in picked][:count]
        return tuple(sorted(picked))

    def _gpu_types(self, share: Share) -> dict[int, str]:
        """A type claims the detected GPUs whose model contains it, else the next free indexes."""
        models = [_plain(model) for model in self._hardware.gpu_models]
        types: dict[int, str] = {}
        unmatched: list[str] = []
        for name, count in share.node_gpus:
            fitting = [i for i, m in enumerate(models) if name and _plain(name) in m]
            claimed = [index for index in fitting if index not in types][:count]
            types.update(dict.fromkeys(claimed, name))
            unmatched += [name] * (count - len(claimed))
        free = [index for index in range(len(types) + len(unmatched)) if index not in types]
        types.update(zip(free, unmatched, strict=False))
        return dict(sorted(types.items()))

    def count_cpus(self, cpus: Iterable[int], change: int) -> None:
        for cpu in cpus:
            self._cpu_users[cpu] += change

    def count(self, run: Run, change: int) -> None:
        """A suspended run has lent its CPUs, but keeps its GPUs."""
        if run.suspended_at is None:
            self.count_cpus(run.cpus, change)
        for node, indexes in run.gpus.items():
            for index in indexes:
                self._gpu_users[node, index] += change


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
