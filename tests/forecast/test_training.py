import numpy as np
import pytest
import torch

from ripplekg.inference.forecast.card import TimelineReader
from ripplekg.inference.forecast.titer import (
    ALL_PATHS,
    BEST_PATH,
    STEPS,
    Titer,
    actions_at,
    moved,
    query_inputs,
    starts,
)
from ripplekg.times import FOREVER
from ripplekg.training.forecast import loop
from ripplekg.training.forecast.gather import gather_dot, gather_sum
from ripplekg.training.forecast.learner import ForecasterPlan, Learner
from ripplekg.training.forecast.loop import Pace, tensors
from ripplekg.training.forecast.past import Past, clock_for
from ripplekg.training.forecast.sampling import Weighting, draw
from ripplekg.training.forecast.strategies import STRATEGIES, Spell, Spells, Strategy
from ripplekg.training.forecast.titer import TiterModel
from tests.forecast.streams import day, event, graph_of, stream

BRIEF = Spells(Spell(2, 2000, Pace(64, 3e-3)), Spell(4, 2000, Pace(64, 3e-3)))


def past_of(events):
    graph = graph_of(events)
    return Past(graph, clock_for(graph.history["time"]))


def weights_of(learner):
    (member,) = learner.members.values()
    return torch.cat([p.detach().ravel() for p in member.model.parameters()])


def test_compiled_gathers_have_the_values_and_gradients_of_the_plain_ones():
    torch.manual_seed(0)
    table, vectors = torch.randn(9, 20), torch.randn(5, 2, 20, requires_grad=True)
    table[0] = 0
    table.requires_grad_()
    rows = torch.randint(9, (5, 7), dtype=torch.int32).sort(descending=True).values
    gathered = torch.nn.functional.embedding(rows, table)
    pairs = [
        (gather_sum(table, rows), (gathered * (rows > 0)[..., None]).sum(1), [table]),
        (gather_dot(table, rows, vectors), vectors @ gathered.mT, [table, vectors]),
    ]
    for ours, plain, inputs in pairs:
        torch.testing.assert_close(ours, plain)
        torch.testing.assert_close(
            *(torch.autograd.grad(x.sin().sum(), inputs, retain_graph=True) for x in (ours, plain))
        )


@pytest.mark.parametrize(("merge", "combine"), [(BEST_PATH, np.maximum), (ALL_PATHS, np.add)])
def test_a_wide_beam_in_onnx_agrees_with_trying_every_path_in_torch(merge, combine, tmp_path):
    past = past_of(stream(days=8, per_day=4))
    learner = Learner(past, ForecasterPlan(titer=BRIEF), seed=0)
    learner.learn(FOREVER)
    learner.save(tmp_path)
    model, reader = (
        learner.members["titer"].model,
        TimelineReader(past.timeline, learner.card).catch_up(),
    )
    queries = past.at_their_time(past.rows(day(7), day(8))).queries
    walks = Titer(tmp_path, reader, "cpu").walk(queries, 10_000, 40, merge)

    nodes = starts(queries)
    totals, memory, edges = np.zeros(len(nodes)), None, past.timeline.lists.edges
    with torch.no_grad():
        asked = model.start(**tensors(query_inputs(reader, queries)))
        for step in range(STEPS):
            actions = actions_at(reader, queries, nodes, step)
            inputs = tensors(actions.inputs())
            scores, memory = model.step(**inputs, asked=asked[nodes["query"]], memory=memory)
            origins, choices = np.nonzero(actions.relations)
            taken = edges[actions.edges[origins, choices]][choices > 0]
            assert (taken["tick"] <= nodes["tick"][origins][choices > 0]).all()
            assert (taken["tick"] < queries["tick"][0]).all()
            assert step or choices.all()
            totals = totals[origins] + scores.log_softmax(1).numpy()[origins, choices]
            memory = memory[origins]
            nodes = moved(past.timeline.lists, nodes, actions, origins.copy(), choices.copy(), step)
    best = np.zeros((len(queries), len(past.graph.entities)))
    combine.at(best, (nodes["query"], nodes["entity"]), np.exp(totals))
    assert best.any()
    for expected, entities, chances in zip(best, *walks.ranking, strict=True):
        assert set(entities[entities >= 0]) == set(np.flatnonzero(expected))
        assert chances[entities >= 0] == pytest.approx(expected[entities[entities >= 0]], rel=1e-3)


def test_an_unseen_entity_is_the_mean_of_trained_ones_with_its_relation():
    events = [event("A", "r", "X", day(0)), event("A", "r", "Y", day(1))]
    past = past_of([*events, event("B", "r", "X", day(1)), event("C", "q", "X", day(1))])
    learner = Learner(past, ForecasterPlan(titer=BRIEF, strategy=Strategy()), seed=0)
    learner.learn(FOREVER)
    model, reader = (
        learner.members["titer"].model,
        TimelineReader(past.timeline, learner.card).catch_up(),
    )
    model.means = model.inductive_means(past, reader, FOREVER)
    relation = torch.tensor(reader.relation_rows[:1])
    rows = reader.entity_rows[[past.graph.entities[name] for name in "AB"]]
    trained = model.start(torch.tensor(rows), relation.repeat(2))
    torch.testing.assert_close(model.start(torch.tensor([0]), relation)[0], trained.mean(0))


@pytest.mark.parametrize(
    ("combine", "rarities"), [("mean", [5 / 12, 5 / 12, 2 / 3]), ("max", [1 / 2, 1 / 2, 1])]
)
def test_weighted_sampling_counts_only_what_has_been_seen(combine, rarities):
    seen = [event("A", "r", name, day(0)) for name in "BBC"]
    past = past_of(seen + [event("C", "r", "D", day(1))] * 50)
    examples = past.at_their_time(np.arange(3)).take(np.array([0, 2, 4]))
    chances = Weighting(0.5, combine).chances(past, day(1), examples)
    assert chances == pytest.approx(0.5 * np.array(rarities) / sum(rarities) + 0.5 / 3)
    counts = np.bincount(draw(chances, 1000, np.random.default_rng(0)))
    assert counts == pytest.approx(1000 * chances, abs=1)


def test_strategies_differ_in_how_far_they_let_the_weights_move():
    past, moves = past_of(stream(days=20, per_day=40)), {}
    chosen = {name: STRATEGIES[name] for name in ("first", "fine-tuning")}
    for name, strategy in (chosen | {"ewc": Strategy(stiffness=1e9)}).items():
        learner = Learner(past, ForecasterPlan(titer=BRIEF, strategy=strategy), seed=0)
        learner.learn(day(15))
        before = weights_of(learner)
        learner.learn(day(20))
        moves[name] = float((weights_of(learner) - before).norm())
    assert 0 == moves["first"] < moves["ewc"] < 0.7 * moves["fine-tuning"]


def test_training_that_is_cut_short_resumes_to_the_same_weights(tmp_path, monkeypatch):
    past, loss, calls = past_of(stream(days=10)), TiterModel.loss, []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == fatal:
            raise KeyboardInterrupt
        return loss(*arguments)

    def run(checkpoints):
        calls.clear()
        learner = Learner(past, ForecasterPlan(titer=BRIEF), 0, checkpoints)
        learner.learn(FOREVER)
        return weights_of(learner), len(calls)

    monkeypatch.setattr(loop, "_LONG", 640)
    monkeypatch.setattr(TiterModel, "loss", counted)
    fatal = 15
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    fatal = None
    (resumed, rest), (unbroken, steps) = run(tmp_path), run(None)
    assert torch.equal(resumed, unbroken) and steps - 15 < rest < steps
