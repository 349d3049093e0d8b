"""The patterns in `--output`, `--error` and `--input`."""

NO_ARRAY_INDEX = 4294967294
_MAX_WIDTH = 10


def output_pattern(typed: bytes, in_array: bool) -> bytes:
    return typed or (b"slurm-%A_%a.out" if in_array else b"slurm-%j.out")


def job_values(
    job_id: int, array_id: int, task: int, name: str, user: str, attempt: int, node: str
) -> dict[str, int | str]:
    """What each letter stands for in a batch job. A step replaces J, s, n, N and t."""
    index = task if array_id and task >= 0 else NO_ARRAY_INDEX
    return {
        "j": job_id,
        "J": job_id,
        "A": array_id or job_id,
        "a": index,
        "b": index % 10,
        "x": name,
        "u": user,
        "r": attempt,
        "N": node,
        "s": "batch",
        "n": 0,
        "t": 0,
    }


def expand(pattern: bytes, values: dict[str, int | str]) -> bytes:
    """A backslash anywhere turns substitution off. A letter with no value is left as it is."""
    if b"\\" in pattern:
        return pattern.replace(b"\\", b"")
    expanded, percent, rest = pattern.partition(b"%")
    while percent:
        digits = rest[: len(rest) - len(rest.lstrip(b"0123456789"))]
        letter = rest[len(digits) : len(digits) + 1]
        value = "%" if letter == b"%" else values.get(letter.decode("latin-1"))
        if value is None:
            expanded += percent + digits + letter
        elif isinstance(value, int):
            expanded += b"%0*d" % (min(int(digits[:9] or 0), _MAX_WIDTH), value)
        else:
            expanded += value.encode(errors="surrogateescape")
        plain, percent, rest = rest[len(digits) + 1 :].partition(b"%")
        expanded += plain
    return expanded
