"""When the trainer's step trains, and on what."""

import numpy as np
import pytest

from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.model import calibration_in, spec_in
from ripplekg.messages import is_audited
from ripplekg.training import job
from ripplekg.training.schedule import delta_share
from tests.trainer.loop import RULE, Loop, refuting, trained_loop
from tests.world import event, write_pack


@pytest.fixture
def materials(monkeypatch):
    """What each training was given."""
    given, train_model = [], job.train_model
    monkeypatch.setattr(job, "train_model", lambda *a: given.append(a[0]) or train_model(*a))
    return given


def test_a_cold_start_waits_for_enough_labels(tmp_path, materials):
    loop = Loop(tmp_path)
    loop.send(50, 0)
    assert not loop.trainings and loop.doubts == ["no_model"]
    loop.send(40, 0)
    [material] = materials
    assert not loop.doubts and material.fit.batch.seqs.max() < material.held_out.batch.seqs.min()
    assert loop.registry.chosen() == loop.replica.active.model


def test_history_is_trained_on_once_and_then_each_period_whatever_the_restarts(tmp_path):
    loop = trained_loop(tmp_path)
    loop.restart()
    loop.send(100, 139)
    assert not loop.trainings
    loop.send(100, 140)
    loop.apply([])
    assert loop.trainings == ["period"]
    loop.restart()
    assert not loop.trainings


def test_wrong_dates_start_no_training_but_a_demand_does(tmp_path):
    loop = trained_loop(tmp_path)
    loop.restart()
    loop.send(60, 133 + 330)
    assert not loop.trainings and not loop.doubts
    loop.registry.ask_for_training()
    loop.apply([])
    loop.apply([])
    assert loop.trainings == ["demand"]


def test_a_changed_pack_ends_the_promise_until_retraining(tmp_path):
    loop = trained_loop(tmp_path)
    loop.restart(may_train=False)
    loop.truth.pack = load_pack(write_pack(tmp_path / "p.toml", [RULE, "add A r B; ; add A t B"]))
    loop.apply([])
    assert loop.doubts == ["rules_changed"] and not loop.replica.active.guarantee.certified
    loop.restart()
    assert loop.trainings == ["rules_changed"] and not loop.doubts


def test_calibration_can_be_limited_to_audited_events(tmp_path, materials):
    loop = Loop(tmp_path, audit_only=True, audit_share=0.25)
    events = loop.send(2000, 0, backfill=True)
    audited = [loop.replica.receipts[one.id].seq for one in events if is_audited(one.id, 0.25)]
    assert np.isin(materials[0].held_out.batch.seqs, audited).all() and not loop.doubts
    assert len(materials[0].fit.complete) >= 1000


def test_held_out_events_are_new_to_the_model_in_service_when_all_have_one_date(
    tmp_path, materials
):
    loop = Loop(tmp_path)
    loop.send(8000, 0, backfill=True)
    loop.send(10, 0)
    # A smaller window would otherwise reach back into what the first model was fitted on.
    fitted = loop.replica.receipts[
        spec_in(loop.registry.verified(loop.registry.chosen())).fitted_through
    ]
    assert fitted.seq == materials[0].fit.batch.seqs.max()
    loop.apply([], retracted=[str(name) for name in range(7100, 8000)])
    loop.registry.ask_for_training()
    loop.apply([])
    assert fitted.seq < materials[1].held_out.batch.seqs.min() <= fitted.seq + 1


def test_failed_attempts_share_one_delta_across_restarts(tmp_path, materials):
    loop = Loop(tmp_path)
    events = [event(name, f"a{name}", "r", "b") for name in range(1000)]
    loop.apply([*events, *refuting(events[::5])], backfill=True)
    for _ in range(2):
        loop.registry.ask_for_training()
        loop.restart()
    assert [one.delta_share for one in materials] == pytest.approx([1 / 2, 1 / 6, 1 / 12])
    assert not calibration_in(loop.registry.verified(loop.registry.chosen())).guarantee.certified
    assert sum(map(delta_share, range(10_000))) < 1
