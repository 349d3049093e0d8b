import pytest


@pytest.fixture
def desk():
    from tests.commands.desk import Desk

    made = Desk()
    yield made
    made.check()
