"""The training loop that all forecasters share, with its checkpoints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from xxhash import xxh3_128

from ripplekg.compiled.arrays import Array
from ripplekg.inference.forecast.card import TimelineReader
from ripplekg.progress import progress_bar
from ripplekg.training.forecast.past import Past, QueryExamples

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

_LONG = 100_000  # examples: the least that gets a progress bar, and the most between checkpoints


class Model(nn.Module):
    """A forecaster with a row for each name of a card, in `entities` and `relations`."""

    entities: nn.Parameter
    relations: nn.Parameter

    def loss(self, reader: TimelineReader, examples: QueryExamples, progress: float) -> Tensor:
        """The mean loss of a batch. `progress` runs from 0 to 1 in each spell of training."""
        raise NotImplementedError

    def survey(self, past: Past, reader: TimelineReader, until: int) -> None:
        """Take what statistics the loss needs from the events before `until`."""

    def arrange(
        self, examples: QueryExamples, order: Array, generator: np.random.Generator
    ) -> Array:
        """Rearrange shuffled examples, if some are cheaper to train on together."""
        return order

    def export(self, past: Past, reader: TimelineReader, until: int, folder: Path) -> None:
        """Write the ONNX graphs, as trained on the events before `until`."""
        raise NotImplementedError

    def grow(self, entity_rows: int, relation_rows: int) -> None:
        tables = (("entities", entity_rows, 0.05), ("relations", relation_rows, 0.1))
        for name, rows, spread in tables:
            table = getattr(self, name).data
            fresh = spread * torch.randn(rows - len(table), table.shape[1]).to(table.device)
            setattr(self, name, nn.Parameter(torch.cat((table, fresh))))


class Pace(NamedTuple):
    """The optimiser's batch size, learning rate and weight decay."""

    batch: int
    rate: float
    decay: float = 0  # of the weights, as in AdamW


def tensors(arrays: dict[str, Array]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array).to(DEVICE) for name, array in arrays.items()}


@contextmanager
def reproducible(seed: int) -> Iterator[None]:
    """Seed torch and keep it to one thread, since sums depend on how they are shared out."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def train(
    model: Model,
    reader: TimelineReader,
    examples: QueryExamples,
    order: Array,
    pace: Pace,
    penalty: Callable[[], Tensor] | None = None,
    checkpoints: Path | None = None,
) -> None:
    """Take the examples in this order, at a rate that warms up and then falls to nothing.

    A long spell leaves a checkpoint, named after all that it began with, and resumes from it.
    """
    model.to(DEVICE).train()
    optimizer = torch.optim.AdamW(
        model.parameters(), pace.rate, (0.9, 0.99), weight_decay=pace.decay, fused=True
    )
    steps, done, is_long = -(-len(order) // pace.batch), 0, len(order) >= _LONG
    path = None
    if checkpoints and is_long:
        path = checkpoints / _fingerprint(model, examples.take(order), pace)
        done = _resume(path, model, optimizer)
    title = f"Training {type(model).__name__.removesuffix('Model')}"
    with progress_bar(title, steps - done) if is_long else nullcontext(int) as advance:
        for step in range(done, steps):
            progress = step / steps
            warmth = min(1, (step + 1) / min(50, steps / 5))
            optimizer.param_groups[0]["lr"] = pace.rate * warmth * min(1, 2 * (1 - progress))
            batch = examples.take(order[step * pace.batch : (step + 1) * pace.batch])
            loss = model.loss(reader, batch, progress)
            optimizer.zero_grad()
            (loss + penalty() if penalty else loss).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            if path and ((step + 1) % (_LONG // pace.batch) == 0 or step + 1 == steps):
                _save(path, model, optimizer, step + 1)
            advance(1)
    model.eval()


def _fingerprint(model: Model, examples: QueryExamples, pace: Pace) -> str:
    digest = xxh3_128(repr((model, pace)).encode())
    for tensor in (*model.state_dict().values(), torch.get_rng_state()):
        digest.update(tensor.cpu().numpy().tobytes())
    for name in examples.queries.dtype.names or ():
        digest.update(examples.queries[name].tobytes())
    digest.update(np.concatenate((examples.answers, examples.walks.entities.ravel())).tobytes())
    return digest.hexdigest() + ".pt"


def _save(path: Path, model: Model, optimizer: torch.optim.Optimizer, done: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    torch.save((model.state_dict(), optimizer.state_dict(), torch.get_rng_state(), done), draft)
    draft.replace(path)


def _resume(path: Path, model: Model, optimizer: torch.optim.Optimizer) -> int:
    if not path.exists():
        return 0
    weights, moments, generator, done = torch.load(path, "cpu", weights_only=True)
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
    torch.set_rng_state(generator)
    return int(done)
