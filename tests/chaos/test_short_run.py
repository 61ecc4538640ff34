from ripplekg.sources.synthetic import synthetic_events
from tests.chaos.deployment import FAULTS
from tests.chaos.run import fault_run, pack_models


def test_one_fault_of_each_kind_breaks_no_promise(tmp_path):
    events = synthetic_events(4000)
    settings = {"rules": "icews", "retrain_every": "10y"}
    summary = fault_run(
        tmp_path, events[:1000], events[1000:], len(FAULTS), pack_models, seed=0, **settings
    )
    print(summary)
    assert summary["faults"].keys() == FAULTS.keys()
    assert summary["repeated_sets"] and summary["updates"] and summary["corrected_feedback"]
    assert summary["models_that_answered"] >= 2
    assert summary["alarms"] and summary["uncertified_sets_past_the_delay"]
