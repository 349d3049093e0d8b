import contextlib

import pytest

from tests.cluster.site import Load, Site


@pytest.fixture(scope="session")
def whole_site():
    with contextlib.ExitStack() as stack:
        yield Site(stack)


@pytest.fixture
def site(whole_site):
    whole_site.wait_until_idle()
    yield whole_site
    whole_site.login.clear_queue()


@pytest.fixture
def load(site, request):
    """Submissions that go on throughout the test, and are all accounted for after it."""
    with Load(site, request.node.name) as load:
        yield load
    load.check()
