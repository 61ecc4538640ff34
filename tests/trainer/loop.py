"""The trainer's step in process, with labels from a pack, and one cascade for each event."""

import msgspec

from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.processor import Processor
from ripplekg.messages import Change, Feedback, LogRecord, UpdateSet
from ripplekg.replay.live import Live
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from tests.world import event, write_pack

RULE = "add A r B; ; add B s A"


def confirming(events):
    return [Feedback(one.id, [Change("add", one.object, "s", one.subject)]) for one in events]


def refuting(events):
    """Complete labels of which the rule finds nothing."""
    return [Feedback(one.id, [Change("add", one.subject, "t", "elsewhere")]) for one in events]


class Loop:
    def __init__(self, folder, **settings):
        pack = write_pack(folder / "p.toml", [RULE])
        given = {"home": str(folder), "rules": pack, "scorer": "patterns", "forecast": False}
        self.settings = Settings(**given | settings)
        self.replica, self.registry, self.sets = Replica(), Registry(folder), {}
        self.processor = Processor(self.replica, self.registry, "cpu")
        self.restart()

    def restart(self, may_train=True, **changes):
        """A new trainer, which knows the log and the published sets and nothing else."""
        self.settings = msgspec.structs.replace(self.settings, **changes)
        self.truth = Truth(self.settings)
        self.live = Live(lambda _: None, self.replica, self.truth, self.settings, self.sets)
        self.supervisor, self.live.jobs.is_free = self.live.supervisor, may_train
        self.apply([])

    def events(self, count, day):
        names = range(len(self.replica.receipts), len(self.replica.receipts) + count)
        return [event(name, f"a{name}", "r", "b", day) for name in names]

    def send(self, count, day, **fields):
        self.apply(events := self.events(count, day), **fields)
        return events

    def apply(self, entries, **fields):
        """Returns the sets of the events."""
        self.replica.apply(record := LogRecord.of(entries, **fields))
        bodies = [body for _, body in self.processor.answer(record.events).published]
        self.live.after(record, bodies)
        return [msgspec.json.decode(body, type=UpdateSet) for body in bodies]

    @property
    def trainings(self):
        """Why each began, since the last restart."""
        said = (one.what for one in self.live.milestones)
        return [text.split("(")[1].split(")")[0] for text in said if text.startswith("retrained")]

    @property
    def doubts(self):
        return list(self.live.doubts)


def trained_loop(folder, **settings):
    loop = Loop(folder, **settings)
    history = [event(n, f"a{n}", "r", "b", 7 * (n // 100)) for n in range(2000)]
    loop.apply(history, backfill=True)
    assert loop.trainings == ["no_model"] and not loop.doubts
    return loop


def on_feedback_alone(folder, **settings):
    """The same model, whose trainer then has no pack, and does not retrain."""
    loop = trained_loop(folder, **settings)
    loop.restart(may_train=False, rules=None)
    return loop
