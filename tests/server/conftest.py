import contextlib

import pytest

from tests.harness import Cluster
from tests.hosts import Host, free_port, token_for

NODES = "NodeName=n[1-3] CPUs=1 RealMemory=100\nNodeName=big CPUs=100000\nKillWait=1\n"


class Site:
    """A controller that listens on loopback, and the hosts that a test adds."""

    def __init__(self, stack):
        self._stack = stack
        self.port = free_port()
        self.config = f"{NODES}AgentListen=127.0.0.1:{self.port}\n"
        self.head = stack.enter_context(contextlib.closing(Cluster())).start(self.config, nodes="")

    def host(self, name):
        return self._stack.enter_context(contextlib.closing(Host(name, self.head.work)))

    def join(self, name, role="", then="--background"):
        return self.host(name).join(token_for(self.head, name, role), then)


@pytest.fixture(scope="module")
def site():
    with contextlib.ExitStack() as stack:
        yield Site(stack)
