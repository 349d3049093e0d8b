"""Control groups, version 1 or 2 for each controller as the host has it.

Every group lies in one folder of ctld's, directly below the group that the agent was started in.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from ctld.agent.launcher import processes

DAEMON_LEAF = "ctld.daemon"
"""Where the agent and launcher move on v2, whose groups hold processes or controllers, not both."""

_PURPOSES = {
    "memory": "memory limits",
    "cpuset": "CPU limits",
    "freezer": "freezing and killing by cgroup",
    "cpuacct": "CPU accounting by cgroup",
}
_BUILT_INTO_V2 = ("freezer", "cpuacct")
_SIGKILL = 9


class Place(NamedTuple):
    folder: str
    v2: bool


def own_places(mountinfo: str, membership: str) -> dict[str, Place]:
    """This process's group for each controller, from its `mountinfo` and `cgroup` in /proc."""
    paths = {}
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    places: dict[str, Place] = {}
    for line in mountinfo.splitlines():
        words = line.split()
        root, point, kind, options = words[3], words[4], words[-3], words[-1].split(",")
        for controller in _PURPOSES:
            v2 = kind == "cgroup2" and controller not in places
            if not v2 and not (kind == "cgroup" and controller in options):
                continue
            below = os.path.relpath(paths.get("" if v2 else controller, "/"), root)
            if not below.startswith(".."):
                folder = os.path.normpath(f"{point}/{below}").removesuffix(f"/{DAEMON_LEAF}")
                places[controller] = Place(folder, v2)
    return places


def detect() -> dict[str, Place]:
    return own_places(_read("/proc/self/mountinfo"), _read("/proc/self/cgroup"))


class Hierarchy:
    """ctld's folder for each controller that it has the rights to use."""

    def __init__(self, own: dict[str, Place], name: str, daemons: list[int]) -> None:
        self.places: dict[str, Place] = {}
        self.unenforced: list[str] = []
        self._folders: set[str] = set()
        for controller, purpose in _PURPOSES.items():
            try:
                if controller not in own:
                    raise OSError(0, "no cgroup file system has it")
                self.places[controller] = self._claim(controller, own[controller], name, daemons)
            except OSError as error:
                where = f"{error.filename}: " if error.filename else ""
                self.unenforced.append(f"{purpose} ({where}{error.strerror})")

    def _claim(self, controller: str, own: Place, name: str, daemons: list[int]) -> Place:
        place = Place(f"{own.folder}/{name}", own.v2)
        os.makedirs(place.folder, exist_ok=True)
        self._folders.add(place.folder)
        if own.v2 and controller not in _BUILT_INTO_V2:
            _delegate(controller, own.folder, daemons)
            _write(f"{place.folder}/cgroup.subtree_control", f"+{controller}")
        elif controller == "cpuset":
            for setting in ("cpuset.cpus", "cpuset.mems"):
                _write(f"{place.folder}/{setting}", _read(f"{own.folder}/{setting}"))
        return place

    def group(self, name: str) -> Group:
        return Group({c: Place(f"{p.folder}/{name}", p.v2) for c, p in self.places.items()})

    def existing(self) -> list[Group]:
        names = {e.name for folder in self._folders for e in os.scandir(folder) if e.is_dir()}
        return [self.group(name) for name in names]

    def close(self) -> None:
        for folder in self._folders:
            with suppress(OSError):
                os.rmdir(folder)


def _delegate(controller: str, folder: str, daemons: list[int]) -> None:
    """Make a v2 controller available to the groups below `folder`."""
    if controller in _read(f"{folder}/cgroup.subtree_control").split():
        return
    if controller not in _read(f"{folder}/cgroup.controllers").split():
        raise OSError(0, f"the {controller} controller is not delegated to it", folder)
    is_root = not os.path.exists(f"{folder}/cgroup.type")
    members = [] if is_root else _read(f"{folder}/cgroup.procs").split()
    if not {int(pid) for pid in members} <= set(daemons):
        raise OSError(0, "other processes share the agent's cgroup", folder)
    for pid in members:
        os.makedirs(f"{folder}/{DAEMON_LEAF}", exist_ok=True)
        _write(f"{folder}/{DAEMON_LEAF}/cgroup.procs", pid)
    _write(f"{folder}/cgroup.subtree_control", f"+{controller}")


class Group:
    """The groups of one run."""

    def __init__(self, places: dict[str, Place]) -> None:
        self._places = places
        self._distinct = set(places.values())
        # On v1, a thread that moves only itself skips a global lock that costs milliseconds.
        self.entries = [f"{p.folder}/{'cgroup.procs' if p.v2 else 'tasks'}" for p in self._distinct]
        self.can_freeze = "freezer" in places

    def create(self, cpus: tuple[int, ...], memory_mb: int) -> None:
        for place in self._distinct:
            os.makedirs(place.folder, exist_ok=True)
        if place_of_cpus := self._places.get("cpuset"):
            folder = place_of_cpus.folder
            _write(f"{folder}/cpuset.cpus", ",".join(map(str, cpus)))
            if not place_of_cpus.v2:
                _write(f"{folder}/cpuset.mems", _read(f"{folder}/../cpuset.mems"))
        if memory_mb and "memory" in self._places:
            self._limit_memory(str(memory_mb << 20))

    def _limit_memory(self, limit: str) -> None:
        folder, v2 = self._places["memory"]
        _write(f"{folder}/{'memory.max' if v2 else 'memory.limit_in_bytes'}", limit)
        with suppress(FileNotFoundError):  # The kernel may keep no account of swap.
            if v2:
                _write(f"{folder}/memory.swap.max", "0")
            else:
                _write(f"{folder}/memory.memsw.limit_in_bytes", limit)

    def freeze(self, frozen: bool) -> None:
        folder, v2 = self._places["freezer"]
        if v2:
            _write(f"{folder}/cgroup.freeze", "1" if frozen else "0")
        else:
            _write(f"{folder}/freezer.state", "FROZEN" if frozen else "THAWED")

    def kill(self) -> None:
        """Kill every member. Freezing first leaves none the time to fork."""
        with suppress(OSError):
            if self.can_freeze:
                self.freeze(True)
        for place in self._distinct:
            with suppress(OSError):
                members = map(int, _read(f"{place.folder}/cgroup.procs").split())
                # v2 lists a process of another pid namespace as 0, which `kill` takes for "us".
                processes.send([pid for pid in members if pid > 0], _SIGKILL)
        with suppress(OSError):
            if self.can_freeze:
                self.freeze(False)

    def usage(self) -> tuple[float, float, int, int]:
        """User and system CPU seconds, peak memory in KiB, and OOM kills."""
        return *self._cpu_s(), *self._memory()

    def _cpu_s(self) -> tuple[float, float]:
        if "cpuacct" not in self._places:
            return 0.0, 0.0
        folder, v2 = self._places["cpuacct"]
        if v2:
            stat = _table(f"{folder}/cpu.stat")
            return stat.get("user_usec", 0) / 1e6, stat.get("system_usec", 0) / 1e6
        stat, ticks = _table(f"{folder}/cpuacct.stat"), os.sysconf("SC_CLK_TCK")
        return stat.get("user", 0) / ticks, stat.get("system", 0) / ticks

    def _memory(self) -> tuple[int, int]:
        if "memory" not in self._places:
            return 0, 0
        folder, v2 = self._places["memory"]
        events = _table(f"{folder}/{'memory.events' if v2 else 'memory.oom_control'}")
        peak = 0
        with suppress(OSError):  # `memory.peak` came with Linux 5.19.
            peak = int(_read(f"{folder}/{'memory.peak' if v2 else 'memory.max_usage_in_bytes'}"))
        # The peak counts cached files, which would make a job that reads much look large.
        stat = _table(f"{folder}/memory.stat")
        cached = stat.get("active_file", 0) + stat.get("inactive_file", 0)
        return max(0, peak - cached) >> 10, events.get("oom_kill", 0)

    def remove(self) -> bool:
        """Whether the groups are gone. One that still has members stays."""
        gone = True
        for place in self._distinct:
            try:
                os.rmdir(place.folder)
            except FileNotFoundError:
                pass
            except OSError:
                gone = False
        return gone


def _read(path: str) -> str:
    with open(path, errors="surrogateescape") as file:
        return file.read().strip()


def _table(path: str) -> dict[str, int]:
    try:
        return {name: int(value) for name, value in map(str.split, _read(path).splitlines())}
    except OSError:
        return {}


def _write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        os.close(fd)
