from types import SimpleNamespace

import pytest

from tests.cochange.teams import events_of, fitted, material_of, transactions


@pytest.fixture(scope="package")
def teams(tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("teams"), events_of(transactions(0, 400))
    material = material_of(events, 300)
    engine = fitted(material, folder)
    return SimpleNamespace(folder=folder, events=events, material=material, engine=engine)
