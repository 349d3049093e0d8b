"""--json, in the envelope that Slurm uses. Import it only when asked: json is slow to load."""

import json
import sys

from protocol.version import SLURM_VERSION, VERSION


def print_json(**sections: object) -> None:
    major, minor, micro = map(int, SLURM_VERSION.split("."))
    meta = {
        "plugin": {"type": "ctld", "name": f"ctld {VERSION}"},
        "Slurm": {
            "version": {"major": major, "micro": micro, "minor": minor},
            "release": SLURM_VERSION,
        },
    }
    indent = 2 if sys.stdout.isatty() else None  # Indenting is ten times slower.
    print(json.dumps({"meta": meta, "errors": [], **sections}, indent=indent))
