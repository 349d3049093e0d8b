"""`ctld check-config`."""

from pathlib import Path
from typing import Annotated
lazy import json

import typer

from clients.running import escape, warn
from ctld.cli.common import Json, fail
lazy from ctld.config.advice import advice, unweighted_priorities
lazy from ctld.config.load import ConfigError, load
lazy from ctld.model.config import Config
lazy from protocol.hostlist import expand


def check_config(
    file: Annotated[Path, typer.Argument(help="A slurm.conf.")], as_json: Json = False
) -> None:
    """List a configuration's errors and ignored keys, and count what it describes."""
    try:
        config, ignored = load(file, fallback=None)
    except ConfigError as error:
        if as_json:
            print(json.dumps({"errors": [note._asdict() for note in error.errors]}))
        fail(error)
    unweighted = list(unweighted_priorities(config))
    for warning in unweighted:
        warn(f"{file}: warning: {warning}")
    counts, warnings = _count(config), list(advice(config))
    if as_json:
        notes = [note._asdict() for note in ignored]
        found = {"errors": [], "ignored": notes, "warnings": warnings + unweighted}
        print(json.dumps(counts | found))
        return
    for note in ignored:
        print(escape(f"{note} is ignored"))
    for warning in warnings:
        print(escape(f"{file}: warning: {warning}"))
    print(escape(f"{file}: OK, " + " ".join(f"{name}={n}" for name, n in counts.items())))


def _count(config: Config) -> dict[str, int]:
    cpus = [group.cpus for group in config.nodes for _ in expand(group.names)]
    return {"nodes": len(cpus), "cpus": sum(cpus), "partitions": len(config.partitions)}


def register(app: typer.Typer) -> None:
    app.command()(check_config)
