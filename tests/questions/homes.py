"""A home with a real store and a rules model, fed as a worker feeds it."""

import json

from click.testing import CliRunner
from msgspec.json import decode
from msgspec.structs import replace

from ripplekg.cli import main
from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.activation import activation_of
from ripplekg.inference.models.model import Calibration, ModelSpec, save
from ripplekg.inference.processor import Processor
from ripplekg.messages import Guarantee, LogRecord, UpdateSet
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from tests.world import event, write_pack

RULES = [
    "add A aids B; B allies C; add A allies C",
    "add A allies B; B trades C; add A trades C",
    "add A fights B; A allies B; delete A allies B",
    "add A fights B; A allies B; add B resents A",
]

AWKWARD = [
    """O'Neil "the" \\ back\\""",
    "<img src=x onerror=alert(1)></script>&amp;",
    "two\nlines\r\n\x1b[31m",
    "=HYPERLINK(1)",
    "'}) DETACH DELETE s // \\u0027 `",
    "> } ; DROP ALL ; -- \\u003E é 北京",
]


def ties():
    """With these, `X aids B` leads to X allies C, X allies D, and then X trades E."""
    return [
        event("bc", "B", "allies", "C"),
        event("bd", "B", "allies", "D"),
        event("ce", "C", "trades", "E"),
    ]


def awkward_events():
    """One cascade that adds an alliance with each awkward name, and one that ends the first."""
    history = [event(f"h{n}", "B", "allies", name) for n, name in enumerate(AWKWARD)]
    history.append(event("foes", AWKWARD[1], "allies", AWKWARD[0]))
    more = {"text": AWKWARD[1], "meta": {AWKWARD[1]: AWKWARD[1], "story": 7}}
    return history, [
        event(AWKWARD[2] + AWKWARD[1], "X", "aids", "B", 1, **more),
        event("war", AWKWARD[1], "fights", AWKWARD[0], 2),
    ]


def choose_model(home):
    registry = Registry(home)
    write_pack(pack := home.with_name("pack.toml"), RULES)
    patterns = load_pack(str(pack)).patterns
    spec = ModelSpec(
        scorer="rules", hops=2, max_candidates=100, lifetimes={}, patterns=patterns, train_until=0
    )
    calibration = Calibration(thresholds=(0.5, 0.5), guarantee=Guarantee(0.1, 0.05, True))
    with registry.draft() as folder:
        save(folder, "model.json", spec)
        save(folder, "calibration.json", calibration)
        registry.choose(registry.publish(folder))
    return registry


class Writer:
    def __init__(self, home, name="trainer-0", **activation):
        self.home, self.registry = home, Registry(home)
        if not self.registry.chosen():
            choose_model(home)
        self.store = Store(home / "stores" / f"{name}.duckdb")
        self.replica = Replica(self.store)
        self.processor = Processor(self.replica, self.registry, "cpu")
        if not self.replica.active:
            self.activate(**activation)

    def activate(self, **changes):
        choice = self.registry.choice()
        activation = activation_of(self.registry, choice.version, choice.time)
        self.send(activation=replace(activation, **{"audit_share": 0} | changes))

    def send(self, *entries, answer=True, **fields):
        record = LogRecord.of(entries, **fields)
        self.replica.apply(record)
        answers = self.processor.answer(record.events if answer else [])
        self.replica.commit()
        return [decode(body, type=UpdateSet) for one in answers.fresh for body in one.sets.values()]

    def run(self, *arguments, code=0):
        return run(self.home, *arguments, code=code)


def run(home, *arguments, code=0):
    result = CliRunner().invoke(
        main, [*map(str, arguments), "--home", str(home)], catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return result


def lines_of(result):
    return [json.loads(line) for line in result.stdout_bytes.splitlines()]


def triples(facts):
    return [(fact.subject, fact.relation, fact.object) for fact in facts]
