"""A cluster's own workload, under another configuration or other limits."""

from collections.abc import Iterator
from pathlib import Path

import attrs

from ctld.commands.configure import Configure
from ctld.config.advice import unweighted_priorities
from ctld.config.load import load
from ctld.model.accounts import Accounts, AccountsChanged
from ctld.model.config import Config, Configured, NodeGroup
from ctld.model.events import Event
from ctld.model.fold import apply
from ctld.model.keys.table import nearest
from ctld.model.layout import layout_of
from ctld.model.nodes import NodesChanged, NodeStatus
from ctld.model.state import State
from ctld.sim import accounting
from ctld.sim.overlay import names_nodes, overlaid
from ctld.sim.store import Impose, Store
from ctld.sim.workload import Action, Circumstance, Unusable, Workload
from protocol import hostlist


def under(workload: Workload, config_path: Path | None, accounts_path: Path | None) -> Workload:
    """Raises `Unusable` or `ConfigError`."""
    if config_path and config_path.is_fifo():
        raise Unusable(f"{config_path}: it is read more than once, so give a file and not a pipe")
    rules = _Rules(workload, config_path, accounting.read_commands(accounts_path))
    actions: list[Action] = []
    for action in workload.actions:
        if isinstance(action, Circumstance):
            actions += [Circumstance(action.at, event) for event in rules.instead(action.event)]
        else:
            actions.append(action)
    accounting.require_success(rules.never_met)
    return workload._replace(actions=actions, warnings=rules.warnings)


def idle_partitions(real: Workload, changed: Workload) -> list[str]:
    """A note on each new partition. Jobs keep the one they had, so it is most likely a typo."""
    known, written = (
        {each.name for config in _configs(workload) for each in config.partitions}
        for workload in (real, changed)
    )
    return [
        f"The cluster has no partition {name} and no job uses it, so its settings change nothing."
        + (f" Did you mean {meant}?" if (meant := nearest(name, sorted(known))) else "")
        for name in sorted(written - known)
    ]


def idle_settings(workload: Workload, path: Path | None) -> list[str]:
    """Those of the files that are in force in `workload`, but that can change no result."""
    of_accounts = list(dict.fromkeys(workload.warnings))
    if path is None:
        return of_accounts
    *_, config = _configs(workload)
    nodes = NodeGroup(hostlist.fold(layout_of(config).groups))
    ignored = load(path, lambda: nodes).ignored if path.is_file() else ()  # A pipe is spent.
    return [
        *(f"{note} is ignored" for note in ignored),
        *unweighted_priorities(config),
        *of_accounts,
    ]


def _configs(workload: Workload) -> Iterator[Config]:
    for action in workload.actions:
        if isinstance(action, Circumstance) and isinstance(action.event, Configured):
            yield action.event.config


class _Rules:
    def __init__(self, workload: Workload, path: Path | None, lines: list[accounting.Line]) -> None:
        self._path, self._lines = path, lines
        self._whole = load(path).config if path and names_nodes(path) else None
        self._real = State()  # Only its accounts are kept up.
        self._config, self._accounts = Config(), Accounts()
        self._nodes: set[str] = set()
        self.warnings: list[str] = []  # About the commands, under the latest configuration.
        self._failures: list[accounting.Failed] | None = None
        self._real_nodes = {name for each in _configs(workload) for name in layout_of(each).groups}

    @property
    def never_met(self) -> list[accounting.Failed]:
        """A command may name an account that was made later, so it need only succeed once."""
        return self._failures or []

    def instead(self, event: Event) -> Iterator[Event]:
        if isinstance(event, Configured) and self._path:
            yield from self._configure(event, self._path)
        elif isinstance(event, Configured):
            self._config, self._nodes = event.config, set(layout_of(event.config).groups)
            yield event
        elif isinstance(event, NodesChanged):
            if names := [name for name in hostlist.expand(event.nodes) if name in self._nodes]:
                yield attrs.evolve(event, nodes=hostlist.fold(names))
        elif isinstance(event, AccountsChanged) and self._lines:
            apply(self._real, event, 0.0)
        else:
            yield event
        if isinstance(event, Configured | AccountsChanged) and self._lines:
            yield self._edit_accounts()

    def _configure(self, event: Configured, path: Path) -> Iterator[Event]:
        """As `scontrol reconfigure` would, so a partition that was shut for a time still is."""
        store = Store(1.0)
        store.execute(Impose([event]))
        store.execute(Configure(self._whole or overlaid(event.on_file, path)))
        cluster = store.state.cluster
        added = cluster.node_status.keys() - self._real_nodes - self._nodes
        # Nodes that only the other file takes out of service never come up.
        shut = _out_of_service(cluster.config_on_file) - _out_of_service(event.on_file)
        self._config, self._nodes = cluster.config, cluster.node_status.keys() - shut
        yield Configured(cluster.config, cluster.config_on_file)
        if added - shut:
            yield NodesChanged(hostlist.fold(sorted(added - shut)), NodeStatus(responding=True))

    def _edit_accounts(self) -> AccountsChanged:
        before, earlier = self._accounts, self._failures
        self._accounts, failures, self.warnings = accounting.edited(
            self._real.cluster.accounts, self._config, self._lines
        )
        unmet = {each.line for each in failures if earlier is None} | {
            e.line for e in earlier or ()
        }
        self._failures = [each for each in failures if each.line in unmet]
        return accounting.difference(before, self._accounts)


def _out_of_service(config: Config) -> set[str]:
    return {name for nodes, _, _ in config.out_of_service for name in hostlist.expand(nodes)}
