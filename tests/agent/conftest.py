import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from ctld.agent import files, host, shutdown, spool
from tests.agent import stand


@pytest.fixture
def folder():
    """One that other users can reach, with a spool in it. No process outlives it."""
    path = Path(tempfile.mkdtemp(prefix="ctld-"))
    path.chmod(0o1777)
    spool.create(path / files.LOCAL_SPOOL)
    yield path
    shutdown.stop(path, kill_jobs=True)
    shutil.rmtree(path)


@pytest.fixture
async def node(folder):
    """A real agent with a real launcher. Its jobs run in `folder`."""
    serve = functools.partial(spool.serve, folder / files.LOCAL_SPOOL)
    machine = host.this_host(folder / "ctld.sock")
    async with stand.opened(serve, os.fsencode(folder), host=machine) as opened:
        yield opened
