"""What the adapter takes for granted of Numba. If one of these fails, a release has changed it."""

import re
from pathlib import Path

import numba
import numpy as np
import pytest

import ripplekg
from ripplekg.compiled import numba_adapter
from ripplekg.compiled.numba_adapter import (
    add_lanes,
    compiled,
    copy_bytes,
    is_compiled,
    lanes_at,
    prefetch,
    times,
)


def double(number):
    return 2 * number


def allocate(size):
    return np.zeros(size).sum()


def test_compiled_code_is_kept_in_the_given_folder_and_found_there_again(tmp_path):
    assert compiled(double, tmp_path, is_inner=False)(2) == 4
    assert list(tmp_path.rglob("*.nbc")), "Numba has ignored the cache locator"
    again = compiled(double, tmp_path, is_inner=False)
    assert again(3) == 6 and again.stats.cache_hits, "Numba has not read its cache"


def test_an_inner_function_is_compiled_without_reference_counts(tmp_path):
    assert compiled(allocate, tmp_path / "kernel", is_inner=False)(3) == 0
    with pytest.raises(numba.TypingError):
        compiled(allocate, tmp_path / "inner", is_inner=True)(3)


def test_kernels_and_intrinsics_are_known_with_their_modules(tmp_path):
    assert is_compiled(compiled(double, tmp_path, is_inner=True)) and not is_compiled(double)
    assert is_compiled(prefetch) and prefetch.__module__ == numba_adapter.__name__


def test_the_intrinsics_do_what_plain_code_does():
    @numba.njit
    def work(table, target, source):
        prefetch(source, 3)
        copy_bytes(target, 1, source, 2, 3)
        add_lanes(table, 0, 1, times(lanes_at(table, 1, 0), lanes_at(table, 2, 2)))

    table, target = np.random.default_rng(0).random((3, 6), np.float32), np.zeros(5, np.uint8)
    expected = table.copy()
    expected[0, 1:5] += table[1, :4] * table[2, 2:]
    work(table, target, np.arange(9, dtype=np.uint8))
    assert target.tolist() == [0, 2, 3, 4, 0] and table.tolist() == expected.tolist()


def test_nothing_else_reaches_into_numba():
    private = re.compile(r"llvmlite|numba\.(core|config|extending)|_nrt")
    files = Path(ripplekg.__file__).parent.rglob("*.py")
    assert [one.name for one in files if private.search(one.read_text())] == ["numba_adapter.py"]
