"""`ctld start`, `ctld serve` and `ctld stop`."""

import contextlib
import functools
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from clients.running import Failure, warn
from ctld.agent import files
from ctld.cli import daemon, supervision
from ctld.cli.common import StateDir, fail, is_listening, reporting_failures, state_folder
from protocol import hostlist, paths
lazy from ctld.agent import shutdown
lazy from ctld.config.load import ConfigError, host_name, load
lazy from ctld.log.interface import LogError
lazy from ctld.log.opening import open_reader, shared_url
lazy from ctld.server import controller

DIAGNOSTICS_NAME = "ctld.log"
CHOICES_NAME = "started-with.json"

ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="F",
        help="A slurm.conf. By default the one that this state folder last had; with none, this"
        " machine is the one node.",
    ),
]
LocalNodes = Annotated[
    bool,
    typer.Option("--local-nodes", help="Run every node's jobs on this machine, unconfined."),
]
EmulateNodes = Annotated[
    bool, typer.Option("--emulate-nodes", help="Nodes accept jobs and run nothing.")
]
JsonDiagnostics = Annotated[
    bool, typer.Option("--json-diagnostics", help="Write diagnostics as JSON lines.")
]


class Choices(NamedTuple):
    """What a state folder remembers of its last start, so that a bare `ctld start` repeats it."""

    config: str = ""
    nodes: str = ""  # "local" or "emulated"; else the configuration decides.

    @property
    def path(self) -> Path | None:
        return Path(self.config) if self.config else None


def start(
    config: ConfigFile = None,
    state_dir: StateDir = None,
    local_nodes: LocalNodes = False,
    emulate_nodes: EmulateNodes = False,
    json_diagnostics: JsonDiagnostics = False,
) -> None:
    """Start the controller in the background, and return once it is ready.

    After a crash, the same command recovers everything.
    """
    folder = state_folder(state_dir)
    with reporting_failures():
        run = _prepare(folder, config, local_nodes, emulate_nodes, json_diagnostics)
        daemon.run_in_background(run, folder / DIAGNOSTICS_NAME)
        leads = is_listening(folder)
    if leads:
        announce("ctld", folder)
    else:
        print(f"ctld is standing by, and opens its socket once it leads. Its state is in {folder}")


def announce(what: str, folder: Path) -> None:
    print(f"{what} is ready. Its state is in {folder}")
    socket = str(folder / paths.SOCKET_NAME)
    if paths.find_socket() != socket:
        print(f"To use it: export {paths.SOCKET_VARIABLE}={shlex.quote(socket)}")


def serve(
    config: ConfigFile = None,
    state_dir: StateDir = None,
    local_nodes: LocalNodes = False,
    emulate_nodes: EmulateNodes = False,
    json_diagnostics: JsonDiagnostics = False,
) -> None:
    """Run the controller in the foreground, with diagnostics on stderr."""
    folder = state_folder(state_dir)
    with reporting_failures():
        run = _prepare(folder, config, local_nodes, emulate_nodes, json_diagnostics)
        run(supervision.tell_ready)


def stop(
    state_dir: StateDir = None,
    kill_jobs: Annotated[
        bool,
        typer.Option(
            "--kill-jobs",
            help="Also kill the processes of this machine's jobs. The next start treats that as"
            " a node failure and requeues them: scancel first to be rid of them.",
        ),
    ] = False,
) -> None:
    """Stop the controller or the agent. Jobs run on, and a controller's agent leaves once idle."""
    folder = state_folder(state_dir)
    if not folder.is_dir():
        fail(f"there is no state folder at {folder}")
    with reporting_failures():
        try:
            was_running = daemon.terminate(folder / paths.DAEMON_PID_FILE)
        except PermissionError:
            raise Failure(
                f"only root or the user who started it ({folder.owner()}) can stop it"
            ) from None
        shutdown.stop(folder, kill_jobs)
    print("ctld has stopped." if was_running else f"ctld was not running in {folder}")


def _prepare(
    folder: Path, config: Path | None, local_nodes: bool, emulate_nodes: bool, as_json: bool
) -> Callable[[Callable[[], None]], None]:
    """Checks all that can be checked before anything is written."""
    if local_nodes and emulate_nodes:
        raise Failure("--local-nodes and --emulate-nodes exclude each other")
    if (folder / files.IDENTITY).exists():
        raise Failure(f"{folder} is the state folder of 'ctld agent': give another --state-dir")
    nodes = "local" if local_nodes else "emulated" if emulate_nodes else ""
    if config:
        choices = Choices(str(config.absolute()), nodes)
    else:
        last = _last_choices(folder) or _first_choices(folder)
        choices = last._replace(nodes=nodes or last.nodes)
    node_names, lets_agents_join = _check_config(choices)
    nodes = choices.nodes or ("machine" if _runs_jobs_here(folder, node_names) else "remote")
    if nodes == "remote" and not lets_agents_join:
        warn(
            "ctld: no job can run: this machine is not a node, and with no AgentListen no other can"
            " join. To try the configuration here, give --local-nodes or --emulate-nodes."
        )
    make_state_folder(folder)
    return functools.partial(_run, folder, choices, nodes, as_json)


def make_state_folder(folder: Path) -> None:
    """Others must reach root's socket. Anyone else's cluster is their own."""
    folder.mkdir(0o755 if os.geteuid() == 0 else 0o700, parents=True, exist_ok=True)


def _last_choices(folder: Path) -> Choices | None:
    try:
        return Choices(**json.loads((folder / CHOICES_NAME).read_text()))
    except FileNotFoundError:
        return None
    except ValueError, TypeError:
        raise Failure(f"{folder / CHOICES_NAME} is damaged: give --config again") from None


def _first_choices(folder: Path) -> Choices:
    """A restored log of a whole cluster must not have its jobs run on this one machine."""
    # With no log there is nothing to lose, and the start itself reports a damaged one.
    with contextlib.suppress(LogError), open_reader(folder) as reader:
        logged = reader.state_at(reader.last_seq()).cluster.config_on_file
        if logged.nodes and logged != load(None).config:
            raise Failure(
                f"the log in {folder} is of a cluster with a configuration of its own:"
                " give its slurm.conf with --config"
            )
    return Choices()


def _remember(folder: Path, choices: Choices) -> None:
    path, text = folder / CHOICES_NAME, json.dumps(choices._asdict())
    if not path.exists() or path.read_text(errors="replace") != text:
        draft = path.with_suffix(".new")
        draft.write_text(text)
        draft.replace(path)


def _check_config(choices: Choices) -> tuple[set[str], bool]:
    """Lists the ignored keys. Gives the names of the nodes, and whether agents can dial in."""
    try:
        config, ignored = load(choices.path)
    except ConfigError as error:
        raise Failure(str(error)) from None
    if ignored:
        warn(f"ctld: ignoring {', '.join(note.text for note in ignored)}")
    names = {name for group in config.nodes for name in hostlist.expand(group.names)}
    return names, bool(config.agent_listen)


def _runs_jobs_here(folder: Path, node_names: set[str]) -> bool:
    """Where a standby can take over, a node's agent must not depend on the controller beside it."""
    is_a_node = not node_names.isdisjoint((host_name(), os.uname().nodename, "localhost"))
    return is_a_node and (len(node_names) == 1 or shared_url(folder) is None)


def _run(
    folder: Path, choices: Choices, nodes: Any, as_json: bool, ready: Callable[[], None]
) -> None:
    def remember_and_tell() -> None:
        _remember(folder, choices)
        supervision.start_afresh_on_signal("serve", folder, as_json)
        ready()

    settings = controller.Settings(folder, choices.path, nodes, as_json)
    try:
        controller.serve(settings, remember_and_tell)
    except controller.CannotStart as error:
        raise Failure(str(error)) from None


def register(app: typer.Typer) -> None:
    for command in start, serve, stop:
        app.command()(command)
