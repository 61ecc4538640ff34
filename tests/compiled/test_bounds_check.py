"""NUMBA_BOUNDSCHECK=1 reaches all compiled code, and the cache keeps its builds apart."""

import os
import subprocess
import sys

import pytest

# Each array is the start of a larger one, so that stepping past its end harms nothing.
PROGRAM = """
import numpy as np
from ripplekg.compiled.jit import inner, kernel
from ripplekg.compiled.numba_adapter import copy_bytes, lanes_at

@inner
def read(text, table, step):
    if step == 0:
        return float(text[4])
    if step == 1:
        copy_bytes(text, 3, text, 0, 2)
    if step == 2:
        return float(lanes_at(table, 0, 1)[0])
    copy_bytes(text, 2, text, 0, 2)
    return float(lanes_at(table, 0, 0)[0])

@kernel
def overstep(text, table, step):
    return read(text, table, step)

for step in range(4):
    try:
        overstep(np.zeros(9, np.uint8)[:4], np.zeros((2, 4), np.float32)[:1], step)
        print("passed")
    except IndexError:
        print("caught")
print("cached" if overstep.stats.cache_hits else "compiled")
"""


@pytest.mark.slow
def test_a_step_past_the_end_is_caught_whichever_build_was_cached_first(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(checked):
        variables = {"NUMBA_BOUNDSCHECK": checked, "XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, tmp_path / "program.py"]
        return subprocess.check_output(command, env=os.environ | variables, text=True).split()

    assert run("0") == ["passed"] * 4 + ["compiled"]
    assert run("1") == ["caught"] * 3 + ["passed", "compiled"]
    assert run("0") == ["passed"] * 4 + ["cached"]
