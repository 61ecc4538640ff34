"""Small random worlds, and slow, plain reference code to check the fast code against."""

import json
import random
import re

import numpy as np

from ripplekg.inference.scene import Batch
from ripplekg.messages import Event, LogRecord
from ripplekg.storage.graph import OPS
from ripplekg.storage.replica import Replica
from ripplekg.times import DAY, format_time


def event(id, subject, relation, object, day=0, op="add", **more):
    time = format_time(day * DAY)
    return Event(
        id=str(id), op=op, subject=subject, relation=relation, object=object, time=time, **more
    )


def random_events(seed, count, entities, relations, deletes=0.1, a_day=20):
    """`relations` maps each name to its weight."""
    rng = random.Random(seed)
    return [
        event(
            f"e{number}",
            f"n{rng.randrange(entities)}",
            rng.choices(list(relations), list(relations.values()))[0],
            f"n{rng.randrange(entities)}",
            day=number // a_day,
            op="delete" if rng.random() < deletes else "add",
        )
        for number in range(count)
    ]


def replica_of(entries, store=None):
    replica = Replica(store)
    replica.keep_texts()
    replica.apply(LogRecord.of(entries))
    return replica


def batch_of(replica):
    return Batch.at(replica.graph, np.array([one.seq for one in replica.receipts.values()]))


def parse_rule(text):
    """`add A r B; B s C, not C s =n1; delete A t C` as (when, given, then).

    `=n1` is a constant. A derived fact has `derived` in the place of `when`, and no operation.
    """
    when, given, then = (part.strip() for part in text.split(";"))
    return when.split(), [atom.split() for atom in given.split(",") if atom], then.split()


def write_pack(path, rules, symmetric=(), **declared):
    def toml(part):
        return re.sub(r'"=(.*?)"', r'{ entity = "\1" }', json.dumps(part, ensure_ascii=False))

    lines = [f"{key} = {toml(some)}" for key, some in {"symmetric": symmetric, **declared}.items()]
    for number, (when, given, then) in enumerate(map(parse_rule, rules)):
        is_derived = when == ["derived"]
        parts = {"when": when, "given": given, "then": then}
        lines += ["[[derived]]" if is_derived else "[[rule]]", f'name = "rule {number}"']
        for key, part in ({"fact": then, "from": given} if is_derived else parts).items():
            lines.append(f"{key} = {toml(part)}")
    path.write_text("\n".join(lines), encoding="utf-8")
    return str(path)


def named(graph, changes, guests=()):
    """{(event, hop, op, subject, relation, object)} for rows of changes."""
    entities, relations = [*graph.entities.names, *guests], graph.relations.names
    fields = ["event", "hop", "op", "subject", "relation", "object"]
    return {
        (place, hop, OPS[op], entities[subject], relations[relation], entities[object])
        for place, hop, op, subject, relation, object in changes[fields].tolist()
    }


def reference_cascades(
    events, rules, symmetric, hops, lifetime=None, functional=(), inverse=(), is_served=False
):
    """The semantics of docs/reference/rules.md, word for word. Events are in time order."""
    parsed = list(map(parse_rule, rules))
    derivations = [(given, then) for when, given, then in parsed if when == ["derived"]]

    def bind(binding, pairs):
        binding = dict(binding)
        for term, entity in pairs:
            is_constant = term.startswith("=")
            if term != "*" and entity != (
                term[1:] if is_constant else binding.setdefault(term, entity)
            ):
                return None
        return binding if len(set(binding.values())) == len(binding) else None

    def fitting(binding, atom, facts):
        x, relation, y = atom
        for subject, name, object in facts:
            ways = [(subject, object), (object, subject)][: 1 + (name in symmetric)]
            for first, second in ways if name == relation else ():
                if (bound := bind(binding, [(x, first), (y, second)])) is not None:
                    yield bound

    def matches(binding, given, facts):
        bindings = [binding]
        for atom in (atom for atom in given if len(atom) == 3):
            bindings = [bound for one in bindings for bound in fitting(one, atom, facts)]
        absent = [atom[1:] for atom in given if len(atom) == 4]
        return [one for one in bindings if not any(list(fitting(one, a, facts)) for a in absent)]

    def filled(bound, atom):
        return bound.get(atom[0], atom[0][1:]), atom[1], bound.get(atom[2], atom[2][1:])

    def by_rules(op, subject, relation, object, facts):
        for when, given, then in parsed:
            if when[0] == op and when[2] == relation:
                start = bind({}, [(when[1], subject), (when[3], object)])
                for bound in [] if start is None else matches(start, given, facts):
                    yield then[0], *filled(bound, then[1:])
        if op == "add" and relation in functional:
            for fact in facts:
                if fact[:2] == (subject, relation) and fact[2] != object:
                    yield "delete", *fact
        for pair in inverse:
            for first, second in (pair, pair[::-1]):
                if first == relation:
                    yield op, object, second, subject

    def by_derivations(frontier, facts):
        added, deleted = ({one[1:] for one in frontier if one[0] == op} for op in OPS)

        def relies_on_frontier(bound, atom):
            if len(atom) == 3:
                return list(fitting(bound, atom, added))
            opened = [end if end in bound or end[0] == "=" else "*" for end in atom[1::2]]
            return list(fitting(bound, (opened[0], atom[2], opened[1]), deleted))

        now, before, gained = set(), set(), set()
        for given, fact in derivations:
            before |= {filled(one, fact) for one in matches({}, given, facts - added | deleted)}
            for bound in matches({}, given, facts):
                now.add(filled(bound, fact))
                if any(relies_on_frontier(bound, atom) for atom in given):
                    gained.add(filled(bound, fact))
        started, ended = gained - facts, (before - now) & facts
        if is_served:
            started, ended = started | now - before, before - now
        return {("add", *fact) for fact in started} | {("delete", *fact) for fact in ended}

    seen, found = {}, set()
    for place, one in enumerate(events):
        own, day = (one.subject, one.relation, one.object), np.datetime64(one.time)
        seen.pop(own, None)
        if one.op == "add":
            seen[own] = day
        facts = {fact for fact, last in seen.items() if not lifetime or day - last < lifetime}
        frontier, touched = {(one.op, *own)}, {own}
        for hop in range(1, hops + 1):
            changes = {one for trigger in frontier for one in by_rules(*trigger, facts)}
            changes = {one for one in changes if (one[1:] in facts) == (one[0] == "delete")}
            changes = changes | by_derivations(frontier, facts)
            changes = {one for one in changes if one[1:] not in touched}
            altering = {one[1:] for one in changes if (one[1:] in facts) == (one[0] == "delete")}
            changes = {
                one
                for one in changes
                if one[1:] not in altering or (one[1:] in facts) == (one[0] == "delete")
            }
            touched |= {change[1:] for change in changes}
            facts ^= altering
            found |= {(place, hop, *change) for change in changes}
            frontier = changes
    return found
