import random

import numpy as np
import pytest

from ripplekg.errors import RippleError
from ripplekg.inference.labels.labels import label_by_rules
from ripplekg.inference.labels.rules import load_pack
from ripplekg.times import DAY
from tests.world import batch_of, named, random_events, reference_cascades, replica_of, write_pack


def random_rule(rng):
    variables = ["A", "B"] if rng.random() < 0.9 else ["A"]
    when = f"{rng.choice(['add', 'add', 'delete'])} A {rng.choice('pqr')} {variables[-1]}"
    given = []
    for _ in range(rng.randrange(4)):
        ends = [rng.choice(variables), rng.choice([*variables, *"CDE"])]
        variables = sorted({*variables, *ends})
        rng.shuffle(ends)
        given.append(f"{ends[0]} {rng.choice('pqr')} {ends[1]}")
    rng.shuffle(given)
    subject, object = rng.choices(variables, k=2)
    then = f"{rng.choice(['add', 'delete'])} {subject} {rng.choice('pqrs')} {object}"
    return f"{when}; {', '.join(given)}; {then}"


@pytest.mark.parametrize("seed", range(25))
def test_the_labeller_equals_the_plain_reading_of_any_pack(seed, tmp_path):
    rng = random.Random(seed)
    rules, hops, lifetime = [random_rule(rng) for _ in range(8)], 1 + seed % 3, seed % 2 * 4
    events = random_events(seed, 90, 7, dict.fromkeys("pqr", 1), deletes=0.3, a_day=10)
    replica, pack = replica_of(events), load_pack(write_pack(tmp_path / "p.toml", rules, ["q"]))
    lifetimes = {"*": lifetime * DAY} if lifetime else {}
    labels = label_by_rules(replica.graph, batch_of(replica), pack, hops, lifetimes)
    span = np.timedelta64(lifetime, "D") if lifetime else None
    expected = reference_cascades(events, rules, ["q"], hops, span)
    assert expected and len(labels.changes) == len(expected)
    assert named(replica.graph, labels.changes) == expected


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ("add A r B; B r C; add A r D", "'rule 0'.*variable D is unbound"),
        ("add A r B; C r D; add A r D", "'rule 0'.*variable C is unbound"),
        ("insert A r B; ; add B r A", "'rule 0'.*insert"),
        ("add A r; ; add B r A", "'rule 0'.*length 4"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, rule, complaint):
    with pytest.raises(RippleError, match=complaint):
        load_pack(write_pack(tmp_path / "p.toml", [rule]))


def test_a_relation_that_nothing_writes_gets_its_nearest_match(tmp_path):
    rules = ["add A hasChlid B; B knows C; add A made C", "add A made B; ; add B made A"]
    pack = load_pack(write_pack(tmp_path / "p.toml", rules))
    [warning] = pack.unknown_relations({"hasChild", "knows"})
    assert "'rule 0'" in warning and "'hasChlid'" in warning and "nearest is 'hasChild'" in warning


def test_the_digest_follows_meaning_and_not_order(tmp_path):
    rules = ["add A r B; ; add B r A", "add A r B; B r C; add A r C"]
    digests = [
        load_pack(write_pack(tmp_path / "p.toml", some)).digest
        for some in (rules, rules[::-1], rules[:1])
    ]
    assert digests[0] == digests[1] != digests[2]


def test_the_bundled_packs_load():
    assert [len(load_pack(name).patterns) for name in ("icews", "yago")] == [22, 15]
    with pytest.raises(RippleError, match="icews, yago"):
        load_pack("ices")
