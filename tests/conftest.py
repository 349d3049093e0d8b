"""Clusters for tests. A module may set CONFIG (slurm.conf text) and NODES ("emulated")."""

import contextlib

import pytest

from tests.harness import DEFAULT_CONFIG, Cluster


def _started(module):
    with contextlib.closing(Cluster()) as cluster:
        config, nodes = getattr(module, "CONFIG", DEFAULT_CONFIG), getattr(module, "NODES", "local")
        yield cluster.start(config, nodes)


@pytest.fixture
def cluster(request):
    """A running cluster of the test's own."""
    yield from _started(request.module)


@pytest.fixture(scope="module")
def module_cluster(request):
    """One running cluster for a whole module."""
    yield from _started(request.module)


@pytest.fixture
def shared_cluster(module_cluster):
    """The module's cluster, emptied of jobs after each test."""
    yield module_cluster
    module_cluster.clear_queue()


@pytest.fixture
def new_cluster():
    """Makes clusters that are not started yet: `new_cluster().start(config, nodes)`."""
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(Cluster()))
