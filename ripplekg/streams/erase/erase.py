"""Erases an entity in two steps: prepare all that is to stay, then replace all that there is.

An interruption of the first step leaves the home as it was. The second can be repeated from its
start, and nothing else will use the home until it has ended.
"""

import hashlib
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

from ripplekg.errors import RippleError
from ripplekg.progress import say, warn
from ripplekg.settings import Settings
from ripplekg.storage.erasure import Erasure
from ripplekg.storage.questions.facts import Selection, unknown_names
from ripplekg.storage.questions.reading import attached, position_in, stores_of
from ripplekg.storage.registry import Registry
from ripplekg.storage.replica import Replica
from ripplekg.storage.store import Store
from ripplekg.streams import rebuild
from ripplekg.streams.erase import graph, models, topics
from ripplekg.streams.erase import plan as plans
from ripplekg.streams.erase.plan import FOLDER, STORE, Plan
from ripplekg.streams.follower import Follower, belongs_to
from ripplekg.streams.kafka.cluster import Cluster
from ripplekg.streams.kafka.log import Log, open_log
from ripplekg.streams.kafka.topics import open_topics
from ripplekg.streams.sinks.sync.journal import FOLDER as JOURNALS
from ripplekg.times import FOREVER, now

_OF_A_REPLAY = "replay"  # in place of a log's id
_OLD_COPIES = ("snapshot", ".snapshot-*", "before-rebuild-*", ".rebuilding")
_KNOWN = ("stores", "models", "kafka", JOURNALS, FOLDER)
_BLOCK_BYTES, _OVERLAP_BYTES = 8_000_000, 20_000


class Survey(NamedTuple):
    """What an erasure would do."""

    counts: graph.Counts
    models: int
    topics: list[str]
    old_copies: list[Path]
    similar_names: list[str]  # of other entities, which stay although they mention it


async def erase(
    settings: Settings, erasure: Erasure, confirm: Callable[[Survey], object]
) -> Survey | None:
    """`confirm` raises to leave all as it is. Returns None if it only ended an earlier erasure."""
    home = Path(settings.home)
    if not (
        stores_of(home) or any((home / name).exists() for name in ("snapshot", "models", FOLDER))
    ):
        raise RippleError(f"{home} holds no graph or model: give --home the folder of `serve`")
    with rebuild.claimed(home, (home / JOURNALS).glob("*.lock")):
        if interrupted := plans.plan_in(home):
            say("Finishing the erasure that was interrupted")
            await _replace_all(settings, interrupted)
            if interrupted.entity == _digest(erasure):
                shutil.rmtree(home / FOLDER)
                return None
        with _working_folder(home) as folder:
            plan, survey, hints = await _prepare(settings, erasure, folder)
            if not (any(survey.counts) or survey.models or _is_in_old_copies(home, erasure)):
                raise RippleError("; ".join([f"{home} holds nothing to erase", *hints]))
            confirm(survey)
            plans.commit(plan, home)
            await _replace_all(settings, plan)
    return survey


def files_that_mention(home: Path, erasure: Erasure) -> list[Path]:
    """Among the models' JSON files, and the files that others have put in the home."""
    others = (top for top in sorted(home.iterdir()) if top.name not in _KNOWN)
    paths = [path for top in others for path in (top, *top.rglob("*")) if path.is_file()]
    return [path for path in [*paths, *models.cards_of(home / "models")] if _has(path, erasure)]


def _has(path: Path, erasure: Erasure) -> bool:
    with path.open("rb") as file:
        text = b""
        while block := file.read(_BLOCK_BYTES):
            if erasure.mentions(text := text[-_OVERLAP_BYTES:] + block):
                return True
    return False


@contextmanager
def _working_folder(home: Path) -> Iterator[Path]:
    """It stays only if a plan in it is unfinished."""
    folder = home / FOLDER
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        if not plans.plan_in(home):
            shutil.rmtree(folder)


async def _prepare(
    settings: Settings, erasure: Erasure, folder: Path
) -> tuple[Plan, Survey, list[str]]:
    """Also returns remarks on a name that the graph lacks."""
    home, plan = Path(settings.home), Plan(entity=_digest(erasure), models={}, store=None)
    has_graph = stores_of(home) or (home / "snapshot").exists()
    paths = [one.path for one in rebuild.sources_in(home, folder)] if has_graph else []
    counts, hints = graph.Counts(), []
    if paths:
        with attached(paths) as old:
            is_replay = position_in(old).log_id == _OF_A_REPLAY
        if is_replay:
            plan.store = "replay.duckdb"
        else:
            cluster = Cluster(settings)
            await _catch_up(cluster, paths)
            plan.cluster = await topics.cluster_id(cluster)
            plan.topics = await topics.plan_topics(cluster)
    with ExitStack() as stack:
        db = stack.enter_context(attached(paths)) if paths else None
        lost, kept = graph.names_in(db, erasure.entity) if db else (set(), set())
        vocabularies = models.Vocabularies(erasure, lost, kept)
        plan.models = models.copy_edited(Registry(home), Registry(folder), vocabularies)
        erasure.models = plan.models
        if db:
            hints = unknown_names(db, Selection(entity=erasure.entity))
            store = stack.enter_context(Store(folder / STORE))
            counts = graph.write_without(db, erasure, store)
            store.commit(store.position()._replace(log_id=_OF_A_REPLAY))
    if plan.topics:
        changed = await topics.save_outputs(Cluster(settings), plan.topics, erasure, folder)
        counts = counts._replace(other_records=max(counts.other_records, changed))
    names = [one.name for one in plan.topics.values()]
    similar = sorted(filter(erasure.mentions, kept))
    return plan, Survey(counts, len(plan.models), names, _old_copies(home), similar), hints


async def _catch_up(cluster: Cluster, paths: list[Path]) -> None:
    """Bring a store to the end of the log, which is about to be deleted."""
    home, offsets = Path(cluster.settings.home), {}
    async with _log_of(cluster) as log:
        for path in paths:
            with attached([path]) as db:
                position = position_in(db)
            if await belongs_to(position, log):
                offsets[path] = position.offset
        if not offsets:
            raise RippleError(
                f"the graph in {home} was not built from this cluster's {log.name}: check --broker"
                " and --topic-prefix. If the log is lost, run `ripplekg rebuild` first"
            )
        with Store(path := max(offsets, key=offsets.__getitem__)) as store:
            log.seek(offsets[path])
            follower = Follower(log, Replica(store), store, FOREVER)
            await follower.catch_up()
            await follower.commit()
    beat, name = follower.replica.activations.heartbeat, home / ".trainer.name"
    is_own = bool(beat and name.exists() and name.read_text() == beat.home)
    if beat and not (is_own or beat.leaving or beat.until < now()):
        raise RippleError("a trainer of another home holds the lease on the log: stop it first")


async def _replace_all(settings: Settings, plan: Plan) -> None:
    home = Path(settings.home)
    folder, new_stores = home / FOLDER, {}
    if plan.topics:
        cluster = Cluster(settings)
        log_name = plan.topics["log"].name
        if (await topics.cluster_id(cluster), cluster.topic("log")) != (plan.cluster, log_name):
            raise RippleError(
                f"the interrupted erasure is of {log_name} on the cluster {plan.cluster}: give the"
                " same --broker and --topic-prefix"
            )
        await topics.make_anew(cluster, plan.topics, folder)
        followed = folder / "followed" / STORE
        shutil.rmtree(followed.parent, ignore_errors=True)
        async with _log_of(cluster) as log:
            with attached([folder / STORE]) as db, Store(followed) as store:
                await rebuild.write_log(db, log, store)
                rebuild.copy_sets(db, store)
        new_stores = dict.fromkeys(["trainer-0.duckdb", "worker-0.duckdb"], followed)
    elif plan.store:
        new_stores = {plan.store: folder / STORE}
    models.install(Registry(home), Registry(folder), plan.models)
    for path in [*_old_copies(home), *(home / "stores").glob("*.duckdb*")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, path in new_stores.items():
        shutil.copy(path, home / "stores" / name)
    if plan.topics and not await topics.wait_for_files(home / "kafka"):
        warn(f"the broker has yet to remove the folders that end in -delete in {home / 'kafka'}")
    plans.close(home)


def _digest(erasure: Erasure) -> str:
    return hashlib.sha256(erasure.entity.encode()).hexdigest()


def _old_copies(home: Path) -> list[Path]:
    return [path for pattern in _OLD_COPIES for path in sorted(home.glob(pattern))]


def _is_in_old_copies(home: Path, erasure: Erasure) -> bool:
    """Whether a store that is out of use has facts of the entity, as after a lost log."""
    for path in [*stores_of(home), *home.glob("before-rebuild-*/stores/*.duckdb")]:
        if rebuild.is_whole(path):
            with attached([path]) as db:
                if graph.facts_of(db, erasure.entity):
                    return True
    return False


@asynccontextmanager
async def _log_of(cluster: Cluster) -> AsyncIterator[Log]:
    topic = (await open_topics(cluster, "log"))["log"]
    async with cluster.producer() as producer, open_log(cluster, topic, producer) as log:
        yield log
