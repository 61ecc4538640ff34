import random
from collections import defaultdict

import pytest

from ripplekg.compiled.lists import (
    USED,
    entries_for,
    heads_for,
    list_key,
    no_lists,
    push,
    span_below,
)
from ripplekg.storage.index import ENTRY


@pytest.mark.parametrize("seed", range(3))
def test_lists_read_as_they_stood_while_their_blocks_move_and_are_reused(seed):
    rng, plain = random.Random(seed), defaultdict(list)
    heads, entries, space = no_lists(ENTRY)
    for number in range(3000):
        key = list_key(1, int(400 ** rng.random()), rng.randrange(2))
        heads, entries = heads_for(heads, space, 1), entries_for(entries, space, number + 1)
        push(heads, entries, space, key, number)
        plain[key].append(number)
    for key in [*plain, list_key(2, 0, 0)]:
        for limit in (0, rng.randrange(3000), *plain[key][-2:], 3000):
            start, end = span_below(heads, entries, key, limit)
            assert entries["number"][start:end].tolist() == [n for n in plain[key] if n < limit]
    assert space[USED] < 2 * 3000
