"""What a benchmark runs: a model, the history behind it, and events to stream."""

import shutil
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ripplekg.inference.models.activation import activation_of
from ripplekg.messages import Activation, Event
from ripplekg.storage.registry import Registry
from ripplekg.times import DAY, format_time, parse_time

Figures = dict[str, float]


class Workload(NamedTuple):
    """A model, the history behind it, and the events to stream."""

    model: Path
    history: Sequence[Event]
    stream: Sequence[Event]  # later than all that the model has seen

    def laps(self) -> Iterator[Event]:
        """The stream again and again, with new ids and later dates, as it is soon used up."""
        span = parse_time(self.stream[-1].time) - parse_time(self.stream[0].time) + DAY
        for lap in count():
            for event in self.stream:
                time = format_time(parse_time(event.time) + lap * span)
                yield replace(event, id=f"{event.id}/{lap}", time=time)

    def install(self, home: Path) -> Activation:
        """Copy the model into a home, and return what puts it into service."""
        registry = Registry(home)
        shutil.copytree(self.model, registry.folder / self.model.name)
        return activation_of(registry, self.model.name)


def without_forecasts(activation: Activation) -> Activation:
    return replace(activation, forecast_threshold=None, forecast_guarantee=None)
