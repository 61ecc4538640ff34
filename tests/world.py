"""Small random worlds, and slow, plain reference code to check the fast code against."""

import json
import random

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
    """`add A r B; B s C, C s D; delete A t D` as (when, given, then)."""
    when, given, then = (part.strip() for part in text.split(";"))
    return when.split(), [atom.split() for atom in given.split(",") if atom], then.split()


def write_pack(path, rules, symmetric=()):
    lines = [f"symmetric = {json.dumps(list(symmetric))}"]
    for number, rule in enumerate(rules):
        lines += ["[[rule]]", f'name = "rule {number}"']
        for key, part in zip(("when", "given", "then"), parse_rule(rule), strict=True):
            lines.append(f"{key} = {json.dumps(part)}")
    path.write_text("\n".join(lines))
    return str(path)


def named(graph, changes):
    """{(event, hop, op, subject, relation, object)} for rows of changes."""
    entities, relations = graph.entities.names, graph.relations.names
    fields = ["event", "hop", "op", "subject", "relation", "object"]
    return {
        (place, hop, OPS[op], entities[subject], relations[relation], entities[object])
        for place, hop, op, subject, relation, object in changes[fields].tolist()
    }


def reference_cascades(events, rules, symmetric, hops, lifetime=None):
    """The rule semantics of docs/reference/rules.md, word for word. Events are in time order."""

    def bind(binding, pairs):
        binding = dict(binding)
        for variable, entity in pairs:
            if binding.setdefault(variable, entity) != entity:
                return None
        return binding if len(set(binding.values())) == len(binding) else None

    def matches(binding, given, facts):
        if not given:
            yield binding
            return
        (x, relation, y), *rest = given
        for subject, name, object in facts:
            ways = [(subject, object), (object, subject)][: 1 + (name in symmetric)]
            for first, second in ways if name == relation else ():
                if bound := bind(binding, [(x, first), (y, second)]):
                    yield from matches(bound, rest, facts)

    seen, found = {}, set()
    for place, one in enumerate(events):
        own, day = (one.subject, one.relation, one.object), np.datetime64(one.time)
        seen.pop(own, None)
        if one.op == "add":
            seen[own] = day
        facts = {fact for fact, last in seen.items() if not lifetime or day - last < lifetime}
        frontier, touched = {(one.op, *own)}, {own}
        for hop in range(1, hops + 1):
            changes = set()
            for op, subject, relation, object in frontier:
                for when, given, then in map(parse_rule, rules):
                    start = bind({}, [(when[1], subject), (when[3], object)])
                    if (when[0], when[2]) == (op, relation) and start:
                        for bound in matches(start, given, facts):
                            fact = (bound[then[1]], then[2], bound[then[3]])
                            if fact not in touched and (fact in facts) == (then[0] == "delete"):
                                changes.add((then[0], *fact))
            touched |= {change[1:] for change in changes}
            facts ^= {change[1:] for change in changes}
            found |= {(place, hop, *change) for change in changes}
            frontier = changes
    return found
