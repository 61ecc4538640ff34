from collections import Counter

import pytest

from ripplekg.messages import encoder
from ripplekg.sources.synthetic_history import leave_out, synthetic_history


@pytest.mark.parametrize("people", [1, 60])
def test_every_change_has_an_effect_and_the_history_reads_back(read, people):
    events, live = list(synthetic_history(400, people=people)), set()
    for event in events:
        fact = (event.subject, event.relation, event.object)
        assert (fact in live) == (event.op == "delete")
        live ^= {fact}
    sizes = Counter(event.transaction for event in events if event.transaction)
    assert len(sizes) == 400 and min(sizes.values()) == 1 and max(sizes.values()) > 8
    assert read(encoder.encode_lines(events), "history.jsonl") == events


def test_the_seed_fixes_the_history():
    first, again, other = (list(synthetic_history(50, seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_one_named_change_is_left_out_of_a_late_transaction():
    events = list(synthetic_history(300))
    rest, change = leave_out(events, "add", "reports to")
    assert (change.op, change.relation) == ("add", "reports to")
    assert rest == [event for event in events if event.id != change.id]
    assert 260 < int(change.transaction[1:]) <= 290
    about = [event for event in rest if event.subject == change.subject]
    assert about[-1].transaction == change.transaction
    with pytest.raises(ValueError, match="owns"):
        leave_out(events, "add", "owns")
