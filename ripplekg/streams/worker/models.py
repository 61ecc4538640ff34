"""Keeps a worker on the model that the log names, and puts its home's choice on the log."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from ripplekg.errors import RippleError
from ripplekg.inference.cascade.scorers import serves_pack
from ripplekg.inference.labels.rules import load_pack
from ripplekg.inference.models.activation import pending_activation, with_expiry
from ripplekg.inference.models.exact import publish_pack
from ripplekg.inference.processor import NO_MODEL, ModelUnavailable, Processor
from ripplekg.messages import Activation
from ripplekg.progress import say, warn
from ripplekg.settings import Settings
from ripplekg.storage.registry import Registry
from ripplekg.streams.follower import Follower
from ripplekg.streams.worker.health import Health
from ripplekg.streams.worker.metrics import WorkerMetrics

T = TypeVar("T")

_LOOK_SECONDS, _RETRY_SECONDS, _REFUSED_SECONDS = 0.25, 1, 2


class ModelLoader:
    """Loads the model that the log names, and puts it into service.

    Its methods touch the replica, so only the task that scores may call them.
    """

    def __init__(
        self,
        settings: Settings,
        follower: Follower,
        processor: Processor,
        metrics: WorkerMetrics,
        health: Health,
    ) -> None:
        self._settings, self._follower, self._processor = settings, follower, processor
        self._metrics, self._health = metrics, health
        self._registry, self._stale_after = Registry(Path(settings.home)), settings.label_lifetime()
        self._active: Activation | None = None
        self._refused: str | None = None
        self._has_choice = False  # a model that is loaded, and yet to be activated
        self._newest: str | None = None
        self._pack_digest: str | None = None
        self._pack_problem: str | None = None

    async def start(self) -> None:
        """Put the model that should serve into service."""
        await asyncio.to_thread(self._choose_pack)
        await asyncio.to_thread(self._load_choice)
        self._looking = asyncio.create_task(self._look_ahead())
        await self.refresh()
        await self._set_expiry()

    async def refresh(self) -> None:
        """Follow the home's choice and the log's latest activation."""
        if self._looking.done():
            await self._looking
        await self._adopt_choice()
        await self.load_active()
        self._metrics.on_promise(await self.run(self._processor.is_certified))

    async def load_active(self) -> None:
        if (self._follower.replica.active or NO_MODEL) is self._active:
            return

        def prepare() -> Activation:
            self._processor.prepare(active := self._follower.replica.active or NO_MODEL)
            return active

        activation = await self.run(prepare)
        self._metrics.on_activation(activation, self._processor.provider)
        if not activation.model:
            warn("no model is active: sets are empty until a trainer or `ripplekg train` makes one")
        elif not self._active or activation.model != self._active.model:
            say(f"Serving model {activation.model} on {self._processor.provider}")
        self._active = activation

    async def run(self, work: Callable[[], T]) -> T:
        """Do work that needs the log's model, once it loads or another has taken its place."""
        while True:
            try:
                result = await self._follower.in_thread(work)
            except RippleError as error:
                if self._health.model_problem != str(error):
                    warn(f"stalled until this is put right, or another model is chosen: {error}")
                self._health.model_problem = str(error)
                await asyncio.sleep(_RETRY_SECONDS)
                await self._follower.catch_up()
                await self._adopt_choice()
                if isinstance(error, ModelUnavailable):
                    await self._find_stand_in(error.version)
            else:
                self._health.model_problem = None
                return result

    async def _find_stand_in(self, missing: str) -> None:
        """Let a newer model answer the events that were logged under one that is missing here."""
        active = self._follower.replica.active
        if active and active.model and active.model != missing:
            with suppress(ModelUnavailable):
                await self._follower.in_thread(partial(self._processor.load, active.model))
                await self._activate(replace(active, stands_in_for=missing, fresh_start=False))

    async def _activate(self, activation: Activation) -> None:
        """Put an activation on the log. It is void if another process has been quicker."""
        replaces = self._follower.replica.activations.active_since
        await self._follower.reach(await self._follower.log.decide(None, activation, replaces))

    async def _adopt_choice(self) -> None:
        """Activate the model that `train` or a rollback has chosen, if the log has yet to."""
        if not self._has_choice:
            return
        self._has_choice = False
        await self._follower.catch_up()
        with suppress(RippleError):  # `_load_choice` says what is wrong
            if activation := await self._follower.in_thread(self._pending_activation):
                await self._follower.in_thread(partial(self._processor.prepare, activation))
                await self._activate(activation)

    async def _set_expiry(self) -> None:
        """Give the promise an end, if neither a trainer nor its activation has."""
        if activation := with_expiry(self._registry, self._follower.replica, self._stale_after):
            await self._activate(activation)

    def _pending_activation(self) -> Activation | None:
        return pending_activation(self._registry, self._follower.replica, self._stale_after)

    def _choose_pack(self) -> None:
        """Choose the exact model of a new or changed pack, if the log has never had a trainer."""
        settings, replica, registry = self._settings, self._follower.replica, self._registry
        if not (settings.rules and serves_pack(settings)) or replica.activations.heartbeat:
            return
        try:
            if (pack := load_pack(settings.rules)).digest != self._pack_digest:
                version = publish_pack(registry, pack, settings, registry.chosen())
                if not replica.active or {replica.active.model, registry.chosen()} != {version}:
                    registry.choose(version)
            self._pack_digest, self._pack_problem = pack.digest, None
        except (RippleError, OSError) as error:
            if not (replica.active or self._pack_digest):
                raise
            if self._pack_problem != str(error):
                warn(f"the model in service stays: {error}")
            self._pack_problem = str(error)

    def _load_choice(self) -> None:
        try:
            choice = self._registry.choice()
            if choice and choice.time not in self._follower.replica.activations.choices:
                self._registry.verified(choice.version)  # it may have been loaded when it was whole
                self._processor.load(choice.version)
                self._has_choice = True
            self._refused = None
        except RippleError as error:
            if not self._follower.replica.active:
                raise
            if self._refused != str(error):
                warn(f"the chosen model is not activated: {error}")
            self._refused = str(error)

    async def _look_ahead(self) -> None:
        """Load the models that may be activated next beside the work, so that it need not wait."""
        while True:
            await asyncio.to_thread(self._choose_pack)
            await asyncio.to_thread(self._load_newest)
            await asyncio.to_thread(self._load_choice)
            await asyncio.sleep(_REFUSED_SECONDS if self._refused else _LOOK_SECONDS)

    def _load_newest(self) -> None:
        """The trainer activates a model a moment after it appears."""
        with suppress(RippleError, OSError):  # it is said when the model is needed
            for version in self._registry.versions()[-1:]:
                before, self._newest = self._newest or version, version
                if version != before:
                    self._processor.load(version)
