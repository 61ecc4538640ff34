"""The markers `broker`, `trains` and `slow`, and `--quick`, which leaves all such tests out.

Most tests get their marker from the fixtures that they use or from the file that they are in.
Under `--quick`, a test that lacks its marker fails as soon as it starts a broker or trains.
"""

import sys
from pathlib import Path

import pytest

from ripplekg.streams.kafka.broker import java_command
from ripplekg.training.cascade.fit import fit_cascades

MARKERS = {
    "broker": "starts Kafka",
    "trains": "trains a model, or imports PyTorch",
    "slow": "takes seconds for another reason",
}
_BY_FIXTURE = {
    "broker": "broker",
    "secured": "broker",
    "trained": "trains",
    "browser": "slow",
}
# Under `--quick` these are not even imported, since that alone takes seconds.
_BY_PATH = {
    "chaos": "broker",
    "docs/test_icews.py": "broker",
    "erase/test_service.py": "broker",
    "streams/test_replication.py": "broker",
    "cascade": "trains",
    "cochange": "trains",
    "context": "trains",
    "forecast": "trains",
    "inference/test_backtest.py": "trains",
    "replay": "trains",
    "research": "trains",
    "trainer/test_forecast_promise.py": "trains",
    "trainer/test_history_labels.py": "trains",
    "trainer/test_promise.py": "trains",
    "trainer/test_supervisor.py": "trains",
    "training/test_taus.py": "trains",
    "sync": "slow",
    "test_docs.py": "slow",
    "test_install.py": "slow",
}
_BY_COMMAND = {
    "broker": "broker",
    **dict.fromkeys(["bench", "demo", "evaluate", "replay", "serve", "train", "trainer"], "trains"),
}
_TESTS = Path(__file__).parent


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="no broker, no training, nothing slow")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.option.quick:
        sys.addaudithook(_refuse)
        # The code is replaced, and not the name, which other modules have already imported.
        java_command.__code__ = _starts_a_broker.__code__
        fit_cascades.__code__ = _trains.__code__


def pytest_ignore_collect(collection_path, config):
    return True if config.option.quick and _markers_of_path(collection_path) else None


@pytest.hookimpl(tryfirst=True)  # so that `-m` sees these markers
def pytest_collection_modifyitems(config, items):
    for item in items:
        by_fixture = {_BY_FIXTURE[name] for name in item.fixturenames if name in _BY_FIXTURE}
        for name in by_fixture | _markers_of_path(item.path):
            item.add_marker(name)
    if config.option.quick:
        marked = {item for item in items if any(map(item.get_closest_marker, MARKERS))}
        config.hook.pytest_deselected(items=list(marked))
        items[:] = [item for item in items if item not in marked]


def _markers_of_path(path):
    return {name for part, name in _BY_PATH.items() if path.is_relative_to(_TESTS / part)}


def _starts_a_broker(*_, **__):
    __import__("sys").audit("tests.needs", "broker")


def _trains(*_, **__):
    __import__("sys").audit("tests.needs", "trains")


def _refuse(event, arguments):
    marker = None
    if event == "tests.needs":
        [marker] = arguments
    elif event == "import" and arguments[0] == "torch":
        marker = "trains"
    elif event == "subprocess.Popen" and list(arguments[1][1:3]) == ["-m", "ripplekg"]:
        marker = next(
            (_BY_COMMAND[word] for word in arguments[1][3:4] if word in _BY_COMMAND), None
        )
    if marker:
        pytest.fail(f"this test {MARKERS[marker]}: give it @pytest.mark.{marker} (tests/quick.py)")
