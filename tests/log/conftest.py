import contextlib

import pytest

from ctld.log.copying import use_shared
from ctld.log.opening import open_log
from tests.log.postgres_server import PROGRAMS, PostgresServer
from tests.log.story import Story


@pytest.fixture(scope="session")
def postgres_server():
    if not PROGRAMS:
        pytest.skip("needs Debian's postgresql package")
    pytest.importorskip("psycopg")
    with contextlib.closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def url(postgres_server):
    """Of a database with no log."""
    postgres_server.execute("DROP SCHEMA IF EXISTS ctld CASCADE")
    return postgres_server.url


@pytest.fixture(params=["sqlite", "postgres"])
def folder(request, tmp_path):
    """A state folder for each back end."""
    folder = tmp_path / "state"
    folder.mkdir()
    if request.param == "postgres":
        use_shared(folder, request.getfixturevalue("url"))
    return folder


@pytest.fixture
def story(folder):
    with contextlib.closing(open_log(folder)) as log:
        yield Story(log)
