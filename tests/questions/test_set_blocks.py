"""Sets that lie in overlapping blocks, in two stores, against a dict of what was published."""

import random

import pytest

from ripplekg.console import window
from ripplekg.messages import LogRecord, encoder
from ripplekg.storage import set_blocks, store
from ripplekg.storage.questions.reading import read
from ripplekg.storage.questions.sets import published_set, published_sets
from tests.questions.homes import Writer
from tests.world import event

COUNT = 400


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_each_set_is_found_once_whatever_the_order_in_which_it_came(seed, tmp_path, monkeypatch):
    for module in (set_blocks, store):
        monkeypatch.setattr(module, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(window, "_BLOCKS_AT_ONCE", 7)
    chance, writers = random.Random(seed), [Writer(tmp_path / "home", name) for name in "ab"]
    events = [event(n, f"X{n}", chance.choice(["aids", "meets"]), "B") for n in range(COUNT)]
    for writer in writers:
        writer.send(event("ally", "B", "allies", "C"), *events, answer=False)
    sent = {}
    for writer, share in zip(writers, (events, events[::3]), strict=True):
        left = sorted(share, key=lambda one: int(one.id) + chance.expovariate(1 / 50))
        while part := [left.pop(0) for _ in left[: chance.randint(1, 9)]]:
            for scored in writer.processor.answer(part).fresh:
                sent |= scored.sets
            if chance.random() < 0.1:
                writer.replica.commit()
        asked = chance.sample(sorted(sent), 50)
        assert writers[0].store.published([0, *asked]) == {seq: sent[seq] for seq in asked}
        writer.replica.apply(LogRecord(retracted=["5"]))
        writer.replica.commit()
    assert len(sent) == COUNT and len(writers[0].store.query("FROM update_sets")) > 100

    home, seqs = tmp_path / "home", sorted(sent)
    for until, expected in ((10**9, seqs[:5] + seqs[6:]), (seqs[250], seqs[:251])):
        found = read(home, lambda db, until=until: list(published_sets(db, until, True)))
        assert list(map(encoder.encode, found)) == [sent[seq] for seq in expected]
    assert encoder.encode(read(home, lambda db: published_set(db, "77"))) == sent[seqs[77]]

    latest = [seq for seq in seqs if b'"tier"' in sent[seq]][-30:]
    shown = window.Window(sum(len(sent[seq]) for seq in latest))
    shown.follow(writers[0].store.cursor())
    assert [one.seq for one in shown.sets] == latest
