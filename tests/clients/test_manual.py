import pytest

from tests.clients import manual


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_the_generated_tables_are_current(page):
    is_current = page.read_text() == manual.regenerated(page)
    assert is_current, "run: python -m tests.clients.manual"
