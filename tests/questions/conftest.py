import pytest

from tests.questions.homes import Writer


@pytest.fixture
def writer(tmp_path):
    writer = Writer(tmp_path / "it's home")
    with writer.store:
        yield writer
