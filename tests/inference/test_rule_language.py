"""Constants, `not`, declarations and derived facts."""

import random

import numpy as np
import pytest

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.rule_engine import rule_engine
from ripplekg.inference.changes import changes_of
from ripplekg.inference.labels.labels import label_by_rules
from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.learned import rule_text
from ripplekg.times import DAY
from tests.world import (
    batch_of,
    event,
    named,
    random_events,
    reference_cascades,
    replica_of,
    write_pack,
)

# Entities that the graph meets early, late and never.
CONSTANTS = ["=n0", "=n1", "=late", "=never", "=nor"]


def random_statement(rng):
    def some(variables):
        return rng.choice(CONSTANTS) if rng.random() < 0.2 else rng.choice(variables)

    def atom(*ends):
        first, second = rng.sample(ends, 2)
        return f"{first} {rng.choice('pqrs')} {second}"

    other = some("BBBA")
    first, variables, given = atom("A", other), sorted({"A", other} - set(CONSTANTS)), []
    for _ in range(rng.randrange(3)):
        given.append(atom(some(variables), new := some([*variables, *"CDCD"])))
        variables = sorted({*variables, new} - set(CONSTANTS))
    for free in "XY"[: rng.randrange(3)]:
        given.append("not " + atom(some(variables), rng.choice(["*", free, some(variables)])))
    rng.shuffle(given)
    result = atom(some(variables), some(variables))
    if rng.random() < 0.5:
        return f"derived; {', '.join([first, *given])}; {result}"
    when, then = rng.choices(["add", "delete"], [2, 1], k=2)
    return f"{when} {first}; {', '.join(given)}; {then} {result}"


def random_world(seed, path):
    """Statements whose facts are not connected are drawn again."""
    rng, rules = random.Random(seed), []
    while len(rules) < 7:
        try:
            load_pack(write_pack(path, [rule := random_statement(rng)]))
            rules.append(rule)
        except RippleError as error:
            assert "is unbound" in str(error) and rule.startswith("derived") and "=" in rule
    declared = {"functional": ["r"][: seed % 2], "inverse": [["p", "s"]][: seed % 3 == 0]}
    events = random_events(seed, 110, 6, dict.fromkeys("pqrs", 1), deletes=0.45, a_day=10)
    for one in events[70::4]:
        one.object = "late"
    return rules, declared, events, load_pack(write_pack(path, rules, ["q"], **declared))


def cascades(tmp_path, rules, events, hops=2, **declared):
    """The changes that follow from the last event."""
    pack = load_pack(write_pack(tmp_path / "p.toml", rules, **declared))
    said = (text.split() for text in events)
    replica = replica_of([event(n, *words[1:], op=words[0]) for n, words in enumerate(said)])
    labels = label_by_rules(replica.graph, batch_of(replica), pack, hops, {})
    found = named(replica.graph, labels.changes, pack.constants)
    return {" ".join(one[2:]) for one in found if one[0] == len(events) - 1}


@pytest.mark.parametrize("seed", range(60))
def test_the_labeller_equals_the_plain_reading_of_any_pack(seed, tmp_path):
    rules, declared, events, pack = random_world(seed, tmp_path / "p.toml")
    replica, hops, days = replica_of(events), 1 + seed % 4, 5 * (seed % 5 == 0)
    entities, lifetimes = list(replica.graph.entities), {"*": days * DAY} if days else {}
    labels = label_by_rules(replica.graph, batch_of(replica), pack, hops, lifetimes)
    span = np.timedelta64(days, "D") if days else None
    expected = reference_cascades(events, rules, ["q"], hops, span, **declared)
    assert expected and len(labels.changes) == len(expected)
    assert named(replica.graph, labels.changes, pack.constants) == expected
    assert list(replica.graph.entities) == entities


@pytest.mark.parametrize("seed", range(20))
def test_a_search_that_is_cut_short_proposes_nothing_false(seed, tmp_path):
    rules, declared, events, pack = random_world(seed, tmp_path / "p.toml")
    replica = replica_of(events := events[:70])
    [hop] = rule_engine(replica.graph, pack.patterns, 1, 1, {}).cascade(batch_of(replica), [1])
    found = named(replica.graph, changes_of(hop.candidates), pack.constants)
    expected = reference_cascades(events, rules, ["q"], 1, **declared)
    assert found <= expected and all(hop.truncated[one[0]] for one in expected - found)


def test_a_support_beyond_the_budget_is_not_taken_for_none(tmp_path):
    pack = load_pack(write_pack(tmp_path / "p.toml", ["derived; A r B, B s C; A t C"]))
    facts = [("a", "t", "c"), ("a", "r", "old"), ("old", "s", "c"), ("new", "s", "c")]
    facts += [edge for n in range(200) for edge in (("a", "r", f"x{n}"), (f"y{n}", "s", "c"))]
    events = [event(n, *fact) for n, fact in enumerate(facts)]
    replica = replica_of([*events, event("last", "a", "r", "new", op="delete")])
    last = batch_of(replica).take(slice(-1, None))
    for limit in (1, 100):
        [hop] = rule_engine(replica.graph, pack.patterns, 1, limit, {}).cascade(last, [1])
        assert not len(hop.candidates) and hop.truncated[0] == (limit == 1)


def test_a_constant_matches_only_itself_and_may_be_new_to_the_graph(tmp_path):
    rules = ["add A livesIn C; C inCountry =Germany; add A pays =Kirchensteuer"]
    cities = ["add Berlin inCountry Germany", "add Austin inCountry USA"]
    assert cascades(tmp_path, rules, [*cities, "add Ann livesIn Austin"]) == set()
    assert cascades(tmp_path, rules, [*cities, "add Ann livesIn Berlin"]) == {
        "add Ann pays Kirchensteuer"
    }


def test_a_derived_fact_ends_with_its_last_support_of_any_kind(tmp_path):
    rules = ["derived; A office O, O in C; A activeIn C", "derived; A sellsTo C; A activeIn C"]
    supports = ["a office o1", "o2 in c", "a sellsTo c"]
    events = [f"add {fact}" for fact in ["a activeIn c", "o1 in c", "a office o2", *supports]]
    for fact in supports:
        events.append(f"delete {fact}")
        expected = {"delete a activeIn c"} if fact == supports[-1] else set()
        assert cascades(tmp_path, rules, events) == expected


def test_a_derived_fact_ends_when_one_hop_takes_two_facts_of_its_support(tmp_path):
    rules = ["derived; A office O, O in C; A activeIn C", "add A closes O; ; delete A office O"]
    rules.append("add A closes O; O in C; delete O in C")
    events = ["add a office o", "add o in c", "add a activeIn c", "add a closes o"]
    assert "delete a activeIn c" in cascades(tmp_path, rules, events)


def test_declarations_alone_are_a_pack(tmp_path):
    declared = {"functional": ["worksFor"], "inverse": [["worksFor", "employs"]]}
    events = ["add p worksFor old", "add old employs p", "add p worksFor new"]
    assert cascades(tmp_path, [], events, **declared) == {
        *("delete p worksFor old", "add new employs p", "delete old employs p")
    }


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ("add A livesIn C; C inCountry Germany; add A pays C", "Germany"),
        ("add A livesIn Germany; ; add A paysIn Germany", "Germany"),
        ("add person livesIn Germany; ; add person paysIn Germany", "Germany"),
        ("add person livesIn city; city inCountry Germany; add person pays city", "Germany"),
        ("add Person livesIn City; City inCountry Germany; add Person pays City", "Germany"),
        ("add A r B; A status active; add B r A", "active"),
        ("add A r B; not A worksFor C007; add B r A", "C007"),
        ("add A r B; A type http://example.org/T, B type http://example.org/T; add B r A", "http"),
        ("add A r B; ; add A paysIn Germany", "Germany"),
        ("derived; A r B, B in 德国; A s B", "德国"),
    ],
)
def test_an_entity_in_the_place_of_a_variable_is_refused_with_the_right_form(tmp_path, rule, name):
    with pytest.raises(RippleError, match=f"'rule 0'.*{{ entity = \"{name}"):
        load_pack(write_pack(tmp_path / "p.toml", [rule]))


@pytest.mark.parametrize(
    "names",
    [
        "person new old",
        "Person NewCity OldCity",
        "PERSON NEW_CITY OLD_CITY",
        "x1 x2 y'",
        "P ?Germany old_city",
        "person C2 C1",
    ],
)
def test_long_variable_names_mean_what_letters_do(tmp_path, names):
    rule = "add {0} livesIn {1}; {0} livesIn {2}; delete {0} livesIn {2}"
    letters, words = (
        load_pack(write_pack(tmp_path / "p.toml", [rule.format(*some)])).digest
        for some in ("ABC", names.split())
    )
    assert letters == words


def test_what_only_the_data_can_tell_gets_a_warning(tmp_path):
    rules = ["add person r thing; person status active, thing in =Germny; add thing s =New"]
    constant, variable = load_pack(write_pack(tmp_path / "p.toml", rules)).mistaken_entities(
        {"active", "Germany", "person"}
    )
    assert "'Germny'" in constant and '{ entity = "active" }' in variable


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ("add A r B; not A s C; add A r C", "variable C is unbound"),
        ("add A r B; not A s C, not C s B; add B r A", "variable C is unbound"),
        ("add A r B; not * s *; add B r A", "is unbound"),
        ("add A r B; no A s B; add B r A", 'fact 1 of `given` must be.*"not"'),
        ("add A r B; A =s B; add B r A", "fact 1 of `given` must be"),
        ("derived; A r B, not A s C; A t C", "variable C is unbound"),
        ("derived; A r B, C s D; A t C", "is unbound.*`from`"),
        ("derived; ; =a t =b", "`from` has no facts"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, rule, complaint):
    with pytest.raises(RippleError, match=f"'rule 0'.*{complaint}"):
        load_pack(write_pack(tmp_path / "p.toml", [rule]))


def test_the_bundled_packs_have_the_digests_that_released_models_name():
    assert [load_pack(name).digest for name in ("icews", "yago")] == [
        "fce5a3de1a2f",
        "f39f7480488a",
    ]


def test_a_rule_is_shown_with_its_constants(tmp_path):
    pack = load_pack(write_pack(tmp_path / "p.toml", ["add A r B; not B s *; add A t =Bonn"]))
    assert rule_text(pack.patterns[0]).splitlines()[1:] == [
        "given   no B --[s]--> anything",
        'then  + A --[t]--> "Bonn"',
    ]
