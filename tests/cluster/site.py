"""A database, two controllers, a login host and three nodes, each in a namespace of its own."""

import contextlib
import os
import signal
import threading
from collections import Counter

from tests.cluster.network import SUBNET, Network
from tests.harness import Cluster, wait_until
from tests.hosts import Host, token_for
from tests.log.postgres_server import PostgresServer

NODES = ("n1", "n2", "n3")
CONFIG = """
NodeName=n[1-3] CPUs=1 RealMemory=500
AgentListen=:6820
ControllerHosts={head1},{head2}
ReturnToService=1
KillWait=1
"""


class Database(PostgresServer):
    def __init__(self, network):
        self._network = network
        super().__init__(fsync="on")
        self.url = f"postgresql://ctld@{network.addresses['db']}/postgres"

    def start(self):
        (self.folder / "data/pg_hba.conf").write_text(f"host all ctld {SUBNET} trust\n")
        self._options += f" -c listen_addresses={self._network.addresses['db']}"
        with self._network.inside("db"):
            super().start()


class _InNamespace:
    """Whatever it runs, runs in the namespace that `place` has given it."""

    def place(self, network, name):
        self.network, self.name = network, name
        return self

    def reload(self):
        def starts():
            return sum(map(self.diagnostics.count, ("] ready", "] standing by")))

        before = starts()
        os.kill(self.pid, signal.SIGUSR2)
        wait_until(lambda: starts() > before)

    def attempt(self, command, **options):
        with self.network.inside(self.name):
            return super().attempt(command, **options)

    def spawn(self, command, **options):
        with self.network.inside(self.name):
            return super().spawn(command, **options)


class Head(_InNamespace, Cluster):
    @property
    def leads(self):
        return self.attempt("scontrol ping", env={"CTLD_TIMEOUT": "0.5"}).returncode == 0

    @contextlib.contextmanager
    def paused(self):
        pid = self.pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


class Member(_InNamespace, Host):
    pass


class Site:
    def __init__(self, stack):
        self._stack = stack
        self.network = network = self._own(Network())
        for name in "db", "head1", "head2", "login", "spare", *NODES:
            network.add(name)
        self.database = self._own(Database(network))
        self.heads = [self._own(Head().place(network, name)) for name in ("head1", "head2")]
        self.config = CONFIG.format(**network.addresses)
        for head in self.heads:
            head.run(f"ctld log use {self.database.url} --state-dir {head.state_dir}")
            head.start(self.config, nodes="")
        self.work = self.heads[0].work
        self.login = self.member("login").join(token_for(self.heads[0], "login", "--admin"))
        self.nodes = {name: self.member(name).join(token_for(self.login, name)) for name in NODES}

    def _own(self, thing):
        return self._stack.enter_context(contextlib.closing(thing))

    def member(self, name):
        return self._own(Member(name, self.work).place(self.network, name))

    def leader_and_standby(self):
        first, second = self.heads
        return wait_until(
            lambda: (first.leads and (first, second)) or (second.leads and (second, first))
        )

    def reconfigure(self, more=""):
        for head in self.heads:
            head.config.write_text(self.config + more)
        self.login.run("scontrol reconfigure")

    def wait_until_idle(self):
        wait_until(lambda: self.login.run("sinfo -h -o %t,%N"), "idle,n[1-3]\n")

    @contextlib.contextmanager
    def cut_off(self, name):
        self.network.cut(name)
        try:
            yield
        finally:
            self.network.heal(name)


class Load:
    """Users who submit without pause. Each job writes its id to a ledger as it starts."""

    def __init__(self, site, name):
        self.acknowledged = []
        self._login, self._name = site.login, name
        self._ledger = site.work / f"{name}.ledger"
        self._ledger.touch()
        self._failures, self._enough = [], threading.Event()
        self._users = [threading.Thread(target=self._keep_submitting) for _ in range(3)]

    def __enter__(self):
        for user in self._users:
            user.start()
        self.wait_for_progress()
        return self

    def __exit__(self, *error):
        self._enough.set()
        for user in self._users:
            user.join()

    def _keep_submitting(self):
        script = f"echo $SLURM_JOB_ID >> {self._ledger}; sleep 0.02"
        while not self._enough.wait(0.05):
            try:
                self.acknowledged.append(
                    self._login.submit(f"-J {self._name} -o /dev/null", script)
                )
            except Exception as failure:
                self._failures.append(failure)

    @property
    def started(self):
        return [int(line) for line in self._ledger.read_text().split()]

    def wait_for_progress(self):
        """Until jobs that are submitted from now on are being run."""
        newest = max(self.acknowledged, default=0)
        wait_until(lambda: sum(job > newest for job in self.started) >= 10)

    def check(self):
        """No command failed, and every job that was acknowledged, and no other, ran just once."""
        assert not self._failures
        wait_until(lambda: self._login.run(f"squeue -h -n {self._name}"), "")
        assert Counter(self.started) == dict.fromkeys(self.acknowledged, 1)
        records = self._login.lines(f"sacct -nPXD --name {self._name} -o JobID,State")
        assert sorted(records) == sorted(f"{job}|COMPLETED" for job in self.acknowledged)
