"""Gathers the subcommands: each is a module here that has `register(app)`."""

import gc
import importlib
import os
import pkgutil
from typing import Annotated

import typer

import ctld.cli
from clients.running import open_closed_streams
from ctld.cli import help_pages
from protocol.version import VERSION


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ctld {VERSION}")
        raise typer.Exit


def _ctld(
    version: Annotated[
        bool, typer.Option("--version", "-V", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """A workload manager that takes Slurm's commands, job scripts and slurm.conf."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=help_pages.Group,
        callback=_ctld,
        epilog="\n\n".join(help_pages.ELSEWHERE.values()),
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for found in pkgutil.iter_modules(ctld.cli.__path__):
        module = importlib.import_module(f"ctld.cli.{found.name}")
        if hasattr(module, "register"):
            module.register(app)
    for command in app.registered_commands:
        command.cls = help_pages.Command
    return app


def main() -> None:
    # These two spare a fifth of a start: imports leave no garbage, and numpy would start a thread
    # on each core for the linear algebra that ctld never does.
    gc.set_threshold(20_000)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    open_closed_streams()
    build_app()(prog_name="ctld")
