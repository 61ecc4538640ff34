"""What `sync` writes comes back through the database's change feed, and must label nothing."""

import pytest

from ripplekg.inference.labels.labels import label_by_history
from ripplekg.messages import Change, Feedback
from ripplekg.times import DAY
from tests.world import batch_of, event, replica_of

BADGE, DESK = ("ann", "has", "badge"), ("ann", "has", "desk")


def accepting(*facts):
    return Feedback("hire", [Change("add", *fact) for fact in facts], complete=False)


def sizes(entries, follow=None):
    """The size of each event's true cascade, or None if it has no label."""
    replica = replica_of([event("hire", "ann", "joins", "acme"), *entries])
    labels = label_by_history(replica.graph, batch_of(replica), follow)
    return [
        int(n) if known else None for n, known in zip(labels.sizes, labels.complete, strict=True)
    ]


@pytest.mark.parametrize(("accepted", "expected"), [([], [2, 1, 0]), ([BADGE], [1, None, 0])])
def test_an_accepted_proposal_that_comes_back_does_not_confirm_itself(accepted, expected):
    back = [event("b", *BADGE), event("d", *DESK)]
    assert sizes([accepting(*accepted), *back], follow=DAY) == expected


def test_a_batch_of_our_writes_is_no_transaction_to_learn_from():
    back = [event(n, *fact, transaction="t") for n, fact in enumerate([BADGE, DESK])]
    assert sizes(back) == [None, 1, 0]
    assert sizes([accepting(BADGE, DESK), *back]) == [None] * 3


def test_each_write_accounts_for_one_event():
    ops = ["add", "delete", "add", "delete"]
    back = [event(n, *BADGE, op=op, transaction=f"t{n}") for n, op in enumerate(ops)]
    assert sizes([accepting(BADGE), accepting(), *back]) == [None, None, None, 0, 0]
    assert sizes([accepting(BADGE), *back[1:]]) == [None, 0, 0, 0]
