"""The seeded fault run: `make chaos`. The seed fixes the traffic and the order of the faults."""

import json
import random
import shutil
import sys
import time
from collections import Counter
from contextlib import ExitStack
from itertools import chain, cycle, islice, pairwise
from pathlib import Path

import click

from ripplekg.inference.labels.rules import load_pack
from ripplekg.messages import encoder
from ripplekg.sources.read import iter_events
from ripplekg.sources.synthetic import synthetic_events
from ripplekg.storage.registry import Registry
from ripplekg.storage.store import Store
from tests.chaos.checks import Reference, check_alarms, check_output, check_replicas
from tests.chaos.deployment import FAULTS, Deployment
from tests.chaos.traffic import Traffic
from tests.streams.harness import publish_model

HISTORY = 10_000
_PORTIONS_AHEAD = 5  # so that the faults are spread over all the work
SETTINGS = {
    **{"scorer": "patterns", "forecast": False, "stale_after": "100y"},
    **{"session_timeout": "3s", "trainer_timeout": "10s"},
}


def plan_of(count, chance):
    """Each kind once, and the others in proportion to their weights."""
    spread = [(n / weight, kind) for kind, weight in FAULTS.items() for n in range(weight)]
    return chance.sample(list(islice(cycle(kind for _, kind in sorted(spread)), count)), count)


def fault_run(folder, history, events, faults, make_models, seed, **settings):
    """Raises AssertionError if the promise is broken. Returns what happened."""
    chance, started = random.Random(seed), time.monotonic()
    plan = plan_of(faults, chance)
    with ExitStack() as stack:
        deployment = Deployment(folder, chance, stack, **SETTINGS | settings)
        site, source = deployment.site, folder / "history.jsonl"
        source.write_bytes(encoder.encode_lines(history))
        deployment.versions = make_models(site, source)
        site.succeed("produce", source, "--backfill", "--per-record", 10_000)
        deployment.switch_model()
        deployment.wait_for(lambda: site.input_lag() == 0)

        traffic = Traffic(site, events, faults + 1, random.Random(seed))
        for number, fault in enumerate(plan):
            if number >= _PORTIONS_AHEAD:
                allowed = traffic.ends[-1] - traffic.ends[-_PORTIONS_AHEAD]
                deployment.wait_for(lambda allowed=allowed: site.input_lag() <= allowed)
            print(f"{time.monotonic() - started:5.0f} s  {number + 1}/{faults} {fault}", flush=True)
            if number % 3 == 1:
                deployment.switch_model()
            getattr(deployment, fault)(traffic)
        traffic.feed()
        deployment.wait_for(lambda: site.input_lag() == 0)

        reference = Reference(site, stack.enter_context(Store(folder / "reference.duckdb")))
        reference.catch_up()
        changes = reference.changes()
        deployment.wait_for(lambda: changes <= {one.value for one in site.records("changes")})
        for running in [deployment.trainer, *(one.running for one in deployment.members)]:
            running.ready().stop()
        reference.catch_up()
        assert changes == {one.value for one in site.records("changes")}, "changes were made up"
        crashed = [one.output for one in site.workers if "Traceback" in one.output]
        assert not crashed, crashed[0]
        homes = [(one.home, "worker") for one in deployment.machines] + [(site.home, "trainer")]
        models = [one.model for _, one in reference.replica.activations]
        return {
            "faults": dict(Counter(plan)),
            "full_disk": "tmpfs" if deployment.machines[0].has_tmpfs else "RLIMIT_FSIZE",
            "model_switches": sum(old != new for old, new in pairwise(models)),
            "events_appended_again": reference.events_on_log - len(traffic.event_ids),
            "changes": len(changes),
            **check_output(site, reference, traffic),
            **check_alarms(reference, traffic, deployment.allowed_delay),
            **check_replicas(site, reference, homes),
            "slowest_sigterm_seconds": round(deployment.slowest_stop, 1),
            "unprovoked_exits": dict(deployment.unprovoked_exits),
            "seconds": round(time.monotonic() - started),
        }


def pack_models(site, _):
    """The bundled pack with one hop and with two. They need no training, and load quickly."""
    return [publish_model(site.home, hops=hops, rules=load_pack("icews").digest) for hops in (1, 2)]


def trained_models(site, source):
    """A learned scorer with forecasts, and mined patterns. The trainer adds more of the latter."""
    for flags in (("--scorer", "taus", "--forecast"), ()):
        site.succeed("train", source, *flags, seconds=3600)
    return Registry(site.home).versions()


@click.command()
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), required=True)
@click.option("--source", help="Any input file or folder.  [default: synthetic events]")
@click.option("--rules", default="icews", show_default=True)
@click.option("--lifetimes", default="30d", show_default=True)
@click.option("--retrain-every", default="14d", show_default=True)
@click.option("--untrained", is_flag=True, help="Serve the bundled pack alone, which is cheaper.")
@click.option("--events", "count", default=100_000, show_default=True)
@click.option("--faults", default=100, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(out, source, rules, lifetimes, retrain_every, untrained, count, faults, seed):
    """Stream events through three brokers, three workers and a trainer, while things go wrong."""
    total = HISTORY + count
    stream = chain.from_iterable(iter_events(source)) if source else synthetic_events(total, seed)
    events = list(islice(stream, total))
    if len(events) < total:
        sys.exit(f"{source} has {len(events):,} events, and the run needs {total:,}")
    folder = out.resolve() / f"seed-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    settings = {"rules": rules, "lifetimes": lifetimes, "retrain_every": retrain_every}
    history, events = events[:HISTORY], events[HISTORY:]
    models = pack_models if untrained else trained_models
    summary = fault_run(folder, history, events, faults, models, seed, **settings)
    (folder / "summary.json").write_text(text := json.dumps(summary, indent=1))
    print(
        f"{text}\nNothing was lost, no set or replica differs, and no promise outlived its alarm."
    )


if __name__ == "__main__":
    main()
