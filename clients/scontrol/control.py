"""scontrol's commands that change jobs and nodes."""

from .. import connection
from ..job_list import in_batches, split_refs
from ..job_values import instant
from ..running import Failure, warn
from .records import parse_assignments
lazy from ..options import Values

_INSTANT_KEYS = ("starttime", "eligibletime", "endtime", "deadline")
_NODE_KEYS = {"nodename": "nodes", "state": "state", "reason": "reason"}


def hold(words: list[str], options: Values) -> int:
    return _act("hold", _refs("hold", words))


def user_hold(words: list[str], options: Values) -> int:
    return _act("hold", _refs("uhold", words), as_user=True)


def release(words: list[str], options: Values) -> int:
    return _act("release", _refs("release", words))


def requeue(words: list[str], options: Values) -> int:
    return _act("requeue", _refs("requeue", words))


def requeue_and_hold(words: list[str], options: Values) -> int:
    return _act("requeue", _refs("requeuehold", words), hold=True)


def suspend(words: list[str], options: Values) -> int:
    return _act("suspend", _refs("suspend", words))


def resume(words: list[str], options: Values) -> int:
    return _act("resume", _refs("resume", words))


def update_job(words: list[str], options: Values) -> int:
    """The job is named by JobId, or failing that by its name."""
    pairs = parse_assignments(words)
    keys = [key.lower() for key, _ in pairs]
    at = next((keys.index(key) for key in ("jobid", "name", "jobname") if key in keys), None)
    if at is None:
        raise Failure("No job was named: use JobId=JOB")
    key, value = pairs.pop(at)
    if not pairs:
        raise Failure("No changes specified", bare=True)
    changes = [(key, _in_wire_form(key, value)) for key, value in pairs]
    return _act("update_job", _refs("update", [f"{key}={value}"]), changes=changes)


def _in_wire_form(key: str, value: str) -> str:
    """Instants are read here, in the user's time zone."""
    if len(key) < 3 or not any(name.startswith(key.lower()) for name in _INSTANT_KEYS):
        return value
    try:
        return str(instant(value))
    except ValueError as error:
        raise Failure(f"Invalid {key}: {error}") from None


def update_node(words: list[str], options: Values) -> int:
    fields = {"state": "", "reason": ""}
    for key, value in parse_assignments(words):
        name = next((name for name in _NODE_KEYS if name.startswith(key.lower())), None)
        if name is None:
            advice = "A node's State and Reason can be updated; the rest is in the configuration."
            raise Failure(f"Update of this parameter is not supported: {key}={value}\n{advice}")
        fields[_NODE_KEYS[name]] = value
    if not fields.get("nodes"):
        raise Failure("No node was named: use NodeName=NODES")
    try:
        connection.call("update_node", **fields)
    except connection.Refused as error:
        raise Failure(f"slurm_update error: {error.message}", bare=True) from None
    return 0


def kill_actor(words: list[str], options: Values) -> int:
    if len(words) != 1:
        raise Failure("kill-actor takes the name of one actor")
    connection.call("kill-actor", name=words[0])
    return 0


def _refs(verb: str, words: list[str]) -> list[str]:
    refs = []
    for word in words:
        key, equals, value = word.partition("=")
        if equals and key.lower() in ("name", "jobname"):
            refs.append(f"name={value}")
        elif word.lower() not in ("job", "jobid"):
            refs += split_refs(value if key.lower() in ("job", "jobid") else word)
    if not refs:
        raise Failure(f"too few arguments for keyword:{verb}", bare=True)
    return refs


def _about_job(message: str, ref: str) -> str:
    """Slurm's words come first on the last line, and any cause follows them after a colon."""
    earlier, newline, last = message.rpartition("\n")
    words, colon, cause = last.partition(": ")
    return f"{earlier}{newline}{words} for job {ref}{colon}{cause}"


def _act(op: str, refs: list[str], **fields: object) -> int:
    status = 0
    for batch in in_batches(refs):
        reply = connection.call(op, jobs=batch, **fields)
        for ref, _, message in reply["errors"]:
            for line in _about_job(message, ref).split("\n"):
                warn(line)
            status = 1
    return status
