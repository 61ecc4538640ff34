import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import subprocess, sys
import pytest
from ripplekg.streams.kafka.broker import local_broker
from ripplekg.training.cascade.fit import fit_cascades

@pytest.fixture
def trained(): ...

def test_plain(): ...

def test_left_out_by_its_fixture(trained): assert False

@pytest.mark.slow
def test_left_out_by_its_marker(): assert False

def test_broker():
    with local_broker(): ...

def test_fit(): fit_cascades(None, None, None)

def test_torch(): import torch

def test_command(): subprocess.run([sys.executable, "-m", "ripplekg", "train", "--help"])
"""


@pytest.mark.slow
def test_a_quick_run_leaves_marked_tests_out_and_fails_those_that_lack_their_marker(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "tests.quick", "--quick", "--tb=line"]
    done = subprocess.run(
        [*command, "-rN", tmp_path], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert "4 failed, 1 passed, 2 deselected" in done.stdout, done.stdout + done.stderr
    causes = [
        line.split("mark.")[1].split()[0]
        for line in done.stdout.splitlines()
        if ": Failed: " in line
    ]
    assert causes == ["broker", "trains", "trains", "trains"]
