"""A made-up history of people in pairs of teams, and ways to fit and run a model on it."""

import json
import random

import numpy as np

from ripplekg.inference.cascade.updates import updates_of
from ripplekg.inference.labels.labels import label_by_history
from ripplekg.inference.models.model import load_engine
from ripplekg.settings import Settings
from ripplekg.times import DAY
from ripplekg.training.cascade.fit import fit_cascades
from ripplekg.training.material import Material
from tests.world import batch_of, event, replica_of

PROJECTS, TITLES = ["ash", "birch", "cedar", "elm", "fir", "oak"], ["junior", "senior", "lead"]


def transactions(seed, count):
    """People join both teams of a project with a title, change titles, and leave.

    Nothing but their names and their members links the two teams of a project.
    """
    rng, staff = random.Random(seed), {}
    for number in range(count):
        turn = rng.random()
        if turn < 0.5 or len(staff) < 10:
            person, project, title = f"p{number}", rng.choice(PROJECTS), rng.choice(TITLES)
            staff[person] = [("in", f"{project}-admins"), ("in", f"{project}-devs"), ("is", title)]
            changes = [("add", person, *fact) for fact in staff[person]]
        elif turn < 0.75:
            person = rng.choice(list(staff))
            old = staff[person].pop()
            staff[person].append(("is", rng.choice([one for one in TITLES if one != old[1]])))
            changes = [("delete", person, *old), ("add", person, *staff[person][-1])]
        else:
            person = rng.choice(list(staff))
            changes = [("delete", person, *fact) for fact in staff.pop(person)]
        yield rng.sample(changes, len(changes))


def events_of(groups, first=0, named=True):
    """One transaction a day."""
    return [
        event(f"{day}.{place}", *fact, day, op, transaction=f"t{day}" if named else None)
        for day, changes in enumerate(groups, first)
        for place, (op, *fact) in enumerate(changes)
    ]


def material_of(events, train_days, follow=None):
    replica = replica_of(events)
    labels = label_by_history(replica.graph, batch_of(replica), follow)
    early, end = labels.batch.views["time"] < train_days * DAY, 10**6 * DAY
    return Material(
        replica.graph, labels.take(early), labels.take(~early), train_days * DAY, end, end, None
    )


def fitted(material, folder, **settings):
    fit_cascades(material, Settings(**settings), folder)
    return load_engine(folder, material.graph, "cpu")


def published(engine, batch, threshold=0.0):
    """Each event's updates, as they go out."""
    hops = engine.cascade(batch, [threshold] * engine.hops)
    return [json.loads(bytes(one)) for one in updates_of(engine.graph, hops, None)]


def last_set(folder, events, threshold=0.0):
    replica = replica_of(events)
    batch = batch_of(replica).take(np.array([len(events) - 1]))
    return published(load_engine(folder, replica.graph, "cpu"), batch, threshold)[0]
