import pytest

from ripplekg.calibration.coverage import coverage_of, recall_by_group
from ripplekg.calibration.monitor import Monitor
from ripplekg.inference.labels.truth import Truth
from ripplekg.messages import Change, Feedback, Guarantee, LogRecord, Update, UpdateSet, encoder
from ripplekg.settings import Settings
from ripplekg.storage.replica import Replica
from tests.world import event, write_pack


class Desk:
    """Publishes sets that propose the objects x and y, and takes feedback on them."""

    def __init__(self, **settings):
        self.replica, self.sets, settings = Replica(), {}, Settings(**settings)
        self.monitor = Monitor(self.replica, Truth(settings), settings, lambda seqs: self.sets)

    def publish(self, name, audit=False):
        one = event(name, "a", "r", "b")
        self.replica.apply(LogRecord.of([one]))
        seq = self.replica.receipts[one.id].seq
        updates = [Update("add", "a", "r", object, 1, 0.9, "review", []) for object in "xy"]
        fields = {"model": "m", "truncated": False, "guarantee": Guarantee(0.1, 0.05, True)}
        self.sets[seq] = encoder.encode(
            UpdateSet(event_id=one.id, event=one, seq=seq, audit=audit, updates=updates, **fields)
        )
        self.monitor.note([one.id])
        self.monitor.measure_waiting()

    def tell(self, name, objects, complete=True, **record):
        changes = [Change("add", "a", "r", one, 1 + (one == "z")) for one in objects]
        self.replica.apply(LogRecord.of([Feedback(str(name), changes, complete)], **record))
        self.monitor.note([str(name)])

    @property
    def coverage(self):
        return coverage_of(self.monitor.outcomes(), 0.05)


def test_recall_is_a_mean_over_cascades_and_precision_is_over_proposals():
    desk = Desk()
    for name, objects in enumerate(["xy", "xzvw", ""]):
        desk.publish(name)
        desk.tell(name, objects)
    desk.publish("never labelled")
    coverage = desk.coverage
    assert (coverage.labelled_events, coverage.cascades) == (3, 2)
    assert (coverage.recall, coverage.precision, coverage.whole_cascades) == (0.625, 0.5, 0.5)
    assert 0 < coverage.recall_low < coverage.recall < coverage.recall_high < 1
    by_hop = recall_by_group(desk.monitor.outcomes(), desk.replica.graph)["hop"]
    assert (by_hop["1"].recall, by_hop["2"].recall) == (pytest.approx(2 / 3), 0)


def test_a_reviewer_who_only_ticks_proposals_does_not_raise_recall():
    desk = Desk()
    desk.publish("checked")
    desk.tell("checked", "xz")
    before = desk.coverage, desk.monitor.assessment(0.1).control.looseness
    for name in range(50):
        desk.publish(name)
        desk.tell(name, "xy", complete=False)
    assert (
        before[0].recall == 0.5
        and (desk.coverage, desk.monitor.assessment(0.1).control.looseness) == before
    )


def test_beside_a_pack_partial_feedback_trains_and_leaves_coverage_alone(tmp_path):
    pack = write_pack(tmp_path / "p.toml", ["add A r B; ; add B s A"])
    desk, truth = Desk(rules=pack), Truth(Settings(rules=pack))
    desk.publish(1)
    desk.tell(1, "xy", complete=False)
    assert (desk.coverage.cascades, desk.coverage.recall) == (1, 0)
    labels = truth.labels(desk.replica, ["1"])
    taught = truth.with_partial_feedback(desk.replica, labels)
    assert [(one.sizes[0], one.complete[0]) for one in (labels, taught)] == [(1, True), (2, False)]


def test_the_applied_sure_tier_is_never_a_label():
    desk = Desk()
    desk.publish(1)
    desk.tell(1, "xy", automatic=True)
    assert desk.coverage.labelled_events == 0


def test_early_repeated_and_corrected_feedback_counts_once_as_it_last_stood():
    desk = Desk()
    desk.tell(1, "z")
    desk.publish(1)
    desk.tell(1, "z")
    assert (desk.coverage.cascades, desk.coverage.recall) == (1, 0)
    assert desk.monitor.assessment(0.1).control.looseness == pytest.approx(0.009)
    desk.tell(1, "x")
    assert (desk.coverage.recall, desk.monitor.assessment(0.1).control.looseness) == (1, 0)
    desk.tell(1, "x", complete=False)
    assert desk.coverage.cascades == 0


def test_coverage_can_be_limited_to_audited_sets():
    desk = Desk(audit_only=True)
    for name, audit, objects in ((1, True, "x"), (2, False, "z")):
        desk.publish(name, audit)
        desk.tell(name, objects)
    assert (desk.coverage.cascades, desk.coverage.recall) == (1, 1)
