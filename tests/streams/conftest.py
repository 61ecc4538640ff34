import pytest

from tests.streams.harness import Site


def with_a_worker(site):
    site.version = site.choose_model()
    site.worker().ready()
    return site


@pytest.fixture
def site(broker, tmp_path):
    with Site(broker, tmp_path) as site:
        yield site


@pytest.fixture
def serving_alone(site):
    """Like `serving`, for a test that needs empty topics or leaves something that others mind."""
    return with_a_worker(site)


@pytest.fixture(scope="module")
def serving(broker, tmp_path_factory):
    """A site with a model and one worker, which the tests of a module share."""
    with Site(broker, tmp_path_factory.mktemp("serving")) as site:
        yield with_a_worker(site)
