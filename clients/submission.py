"""From the values of job options to the controller's `submit` request."""

import os
lazy import shlex
lazy from typing import Any

from protocol.values import format_instant

from . import connection
from .job_values import read_file
from .running import Failure, warn
lazy from .options import Values

# Where the value of each key goes in a job: at its top level, or in one of its three maps.
_SECTIONS = {
    "": "name hold begin_at dependency array requeue append kill_on_invalid_dependency",
    "shape": "tasks tasks_per_node cpus_per_task min_cpus_per_node mem_per_node mem_per_cpu"
    " mem_per_gpu cpus_per_gpu exclusive constraint prefer nodelist exclude",
    "terms": "account partitions qos reservations limit_s min_limit_s nice priority",
    "options": "output error input mail_user mail_types wckey comment deadline",
}
_SECTION_OF = {key: section for section, keys in _SECTIONS.items() for key in keys.split()}
_MEMORY_KEYS = frozenset(("mem_per_node", "mem_per_cpu", "mem_per_gpu"))


def merge(*layers: Values) -> Values:
    """Later layers win. Asking for memory in one way replaces the other two."""
    merged: Values = {}
    for layer in layers:
        if not _MEMORY_KEYS.isdisjoint(layer):
            merged = {key: value for key, value in merged.items() if key not in _MEMORY_KEYS}
        merged |= layer
    return merged


def fit_nodes_to_tasks(command: str, values: Values) -> None:
    """Ask for no more nodes than there are tasks to put on them."""
    tasks, (nodes, _) = values.get("tasks"), values.get("nodes", (0, 0))
    if tasks and tasks < nodes:
        problem = f"can't run {tasks} processes on {nodes} nodes"
        warn(f"{command}: Warning: {problem}, setting nnodes to {tasks}")
        values["nodes"] = tasks, tasks


class Submission:
    """Jobs for one request. Scripts and environments that they share are sent once."""

    def __init__(self, warned: set[str] | None = None) -> None:
        """Requests that share `warned` give each warning once between them."""
        self._warned = set() if warned is None else warned
        self.jobs: list[dict[str, Any]] = []
        self.blob_bytes = 0
        self._blobs: dict[bytes, int] = {}
        try:
            self._directory = os.getcwdb()
        except FileNotFoundError:
            raise Failure("The current directory no longer exists") from None
        self._umask = os.umask(0o077)
        os.umask(self._umask)

    def add(
        self, values: Values, command: list[str], environment: bytes, script: bytes | None = None
    ) -> None:
        """Without a script, the job is an allocation for salloc or srun."""
        job = _describe(values)
        job["environment"] = self._blob(environment)
        job["submit_dir"] = job["work_dir"] = self._directory
        job["umask"] = self._umask
        if "chdir" in values:
            job["work_dir"] = os.path.normpath(os.path.join(self._directory, values["chdir"]))
        if command:
            job["command"] = [os.fsencode(word) for word in command]
        if script is not None:
            job["script"] = self._blob(script)
        self.jobs.append(job)

    def send(self) -> list[int | Failure]:
        """Each job's id, or why it was refused."""
        try:
            results = connection.call(
                "submit", blobs=list(self._blobs), jobs=self.jobs, warnings=True
            )
        except connection.Unreachable as error:
            raise self._doubt(error) from None
        except connection.Refused as error:
            raise self._refusal(error.message) from None
        return [each if isinstance(each, int) else self._remarked(*each) for each in results]

    def send_one(self) -> int:
        (result,) = self.send()
        if isinstance(result, Failure):
            raise result
        return result

    def estimate(self) -> str:
        """The line that --test-only prints."""
        try:
            plan = connection.call("test_submit", blobs=list(self._blobs), jobs=self.jobs)
        except connection.Refused as error:
            raise Failure(f"allocation failure: {error.message}", bare=True) from None
        self._warn(plan.get("warning", ""))
        when = format_instant(plan["at"]) if plan["at"] else "an unknown time"
        return (
            f"Job {plan['job_id']} to start at {when} using {plan['cpus']} processors"
            f" on nodes {plan['nodes'] or '(unknown)'} in partition {plan['partition']}"
        )

    def _blob(self, content: bytes) -> int:
        if content not in self._blobs:
            self._blobs[content] = len(self._blobs)
            self.blob_bytes += len(content)
        return self._blobs[content]

    def _remarked(self, id_or_code: int | str, message: str) -> int | Failure:
        if isinstance(id_or_code, str):
            return self._refusal(message)
        self._warn(message)
        return id_or_code

    def _warn(self, message: str) -> None:
        for line in message.split("\n"):
            if line and line not in self._warned:
                self._warned.add(line)
                warn(f"Warning: {line}")

    def _refusal(self, message: str) -> Failure:
        cause, newline, summary = message.rpartition("\n")
        is_batch = "script" in self.jobs[0]
        lead = "Batch job submission failed" if is_batch else "Unable to allocate resources"
        return Failure(f"{cause}{newline}{lead}: {summary}")

    def _doubt(self, error: connection.Unreachable) -> Failure:
        if not error.was_sent:
            return Failure(f"{error.message}\nThe request was never sent, so it made no job.")
        name = shlex.quote(self.jobs[0].get("name", ""))
        return Failure(
            f"{error.summary}\nThe job may exist. Before you submit it again, wait for"
            f" 'scontrol ping' to say UP and run: sacct -X --name={name}"
        )


def _describe(values: Values) -> dict[str, Any]:
    shape: dict[str, Any] = {}
    sections: dict[str, dict[str, Any]] = {"shape": shape, "terms": {}, "options": {}, "": {}}
    for key, value in values.items():
        if key in _SECTION_OF:
            sections[_SECTION_OF[key]][key] = value
    if "nodes" in values:
        shape["min_nodes"], shape["max_nodes"] = values["nodes"]
    sections["options"].update(values.get("signal", ()))
    if "gres" in values or "gpus_per_node" in values:
        values = values | {
            "gres_per_node": values.get("gres", {}) | values.get("gpus_per_node", {})
        }
    for key in ("gres_per_node", "gres_per_task", "gres_per_job", "licenses"):
        if key in values:
            shape[key] = list(values[key].items())
    if "ntasks_per_gpu" in values:
        _apply_tasks_per_gpu(shape, values["ntasks_per_gpu"])
    job = sections.pop("")
    return job | {name: section for name, section in sections.items() if section}


def _apply_tasks_per_gpu(shape: dict[str, Any], ratio: int) -> None:
    """The GPUs decide the tasks, or if none were asked for, the tasks decide the GPUs."""
    if "gres_per_task" in shape or "tasks_per_node" in shape:
        raise Failure("--ntasks-per-gpu cannot be used with --gpus-per-task or --ntasks-per-node")
    for gres, tasks in (("gres_per_job", "tasks"), ("gres_per_node", "tasks_per_node")):
        if gpus := sum(n for name, n in shape.get(gres, ()) if name.partition(":")[0] == "gpu"):
            shape[tasks] = gpus * ratio
            return
    if "tasks" not in shape:
        raise Failure("--ntasks-per-gpu needs --ntasks, --gpus or --gres")
    shape["gres_per_job"] = [("gpu", -(-shape["tasks"] // ratio))]


def own_environment() -> bytes:
    """As this process received it: Python adds LC_CTYPE to `os.environ` under the C locale."""
    with open("/proc/self/environ", "rb") as file:
        return file.read()


def exported_environment(export: str = "ALL", export_file: str = "") -> bytes:
    """The environment that --export and --export-file describe, as NUL-ended entries.

    The node adds what a login would set, such as HOME and PATH, where it is missing.
    """
    if export.upper() == "ALL" and not export_file:
        return own_environment()
    own = _parse_environment(own_environment())
    items = [os.fsencode(item) for item in _split_exports("" if export_file else export)]
    words = {item.upper() for item in items}
    if b"ALL" in words:
        chosen = dict(own)
    else:
        kept = (b"SLURM_", b"CTLD_")
        chosen = {name: value for name, value in own.items() if name.startswith(kept)}
        chosen[b"SLURM_EXPORT_ENV"] = os.fsencode("ALL" if export_file else export)
    for item in items:
        name, equals, value = item.partition(b"=")
        if equals or name in own:
            chosen[name] = value if equals else own[name]
    if export_file:
        source = (
            int(export_file) if export_file.isdecimal() and len(export_file) < 9 else export_file
        )
        chosen |= _parse_environment(read_file(source))
    return b"".join(b"%s=%s\0" % entry for entry in chosen.items())


def _parse_environment(entries: bytes) -> dict[bytes, bytes]:
    pairs = (entry.partition(b"=") for entry in entries.split(b"\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def _split_exports(text: str) -> list[str]:
    """At commas. Quotes round a whole item or value protect its commas; any others are text."""
    items, start = [], 0
    text += ","
    while start < len(text):
        end = text.index(",", start)
        item = text[start:end]
        opens = start if item[:1] in "'\"" else start + item.find("=") + 1
        closes = text.find(text[opens] + ",", opens + 1) if text[opens] in "'\"" else -1
        if closes >= 0:
            item, end = text[start:opens] + text[opens + 1 : closes], closes + 1
        items.append(item)
        start = end + 1
    return [item for item in items if item]
