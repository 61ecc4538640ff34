"""ONNX Runtime sessions, on the execution provider that was asked for."""

import hashlib
import os
from collections.abc import Callable, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from xxhash import xxh3_128

from ripplekg.errors import RippleError

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads

import onnxruntime

T = TypeVar("T")

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
CUDA_OPTIONS = {"use_tf32": 0}  # TF32 is coarse enough to move scores across thresholds

_GPU_APPETITE = 16
_NO_CUDA = (
    "CUDA was asked for, but ONNX Runtime cannot use it here: it needs a GPU, the CUDA libraries,"
    " and onnxruntime-gpu in place of onnxruntime"
)


# A serialised ONNX graph that copies `x` to `y`: the least that lets a session be opened.
_IDENTITY = bytes.fromhex(
    "08083a370a100a017812017922084964656e746974791201675a0f0a0178120a0a0808"
    "0112040a020801620f0a0179120a0a08080112040a02080142040a001012"
)


_in_use: WeakValueDictionary[object, Any] = WeakValueDictionary()


def shared(load: Callable[[Path, str], T], folder: Path, files: Sequence[str], provider: str) -> T:
    """`load(folder, provider)`, unless what it made of equal files is still in use.

    So models with a large part in common hold it once, and a switch need not load it again.
    """
    key = (load, provider, *(_digest(folder / name) for name in files))
    found: T | None = _in_use.get(key)
    return _in_use.setdefault(key, load(folder, provider)) if found is None else found


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).digest()


def provider_in_use(provider: str) -> str:
    """The provider that sessions really get. Raises if that is not the one that was asked for."""
    if all(list(distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        raise RippleError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other:"
            " uninstall both and install one, or run `make gpu`"
        )
    return Session(_IDENTITY, provider).provider


class Session:
    """One ONNX graph. `provider` is `auto`, `cpu` or `cuda`."""

    def __init__(self, graph: Path | bytes, provider: str) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # A worker is one core's work: more threads would only take time from the other workers.
        options.intra_op_num_threads = 1
        providers: list[Any] = [CPU]
        if provider != "cpu" and CUDA in onnxruntime.get_available_providers():
            providers.insert(0, (CUDA, CUDA_OPTIONS))
            options.use_deterministic_compute = True
        self._session = onnxruntime.InferenceSession(graph, options, providers=providers)
        # Without CUDA's libraries a GPU build still lists it, and silently runs on the CPU.
        self.provider: str = self._session.get_providers()[0]
        if provider == "cuda" and self.provider != CUDA:
            raise RippleError(_NO_CUDA)
        # How many times the rows of a run on a CPU, whose cache is the limit, it should be given.
        self.appetite = _GPU_APPETITE if self.provider == CUDA else 1
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._outputs = [node.name for node in self._session.get_outputs()]

    def run(self, inputs: dict[str, Any]) -> list[Any]:
        """Inputs that the exporter found unused, and dropped, are ignored."""
        return list(self._session.run(None, {name: inputs[name] for name in self._inputs}))

    def run_keeping_state(self, inputs: dict[str, Any]) -> tuple[Any, Any]:
        """For a graph of two outputs. The second stays on the device, to be a later input."""
        binding = self._session.io_binding()
        for name in self._inputs:
            if isinstance(inputs[name], onnxruntime.OrtValue):
                binding.bind_ortvalue_input(name, inputs[name])
            else:
                binding.bind_cpu_input(name, inputs[name])
        binding.bind_output(self._outputs[0], "cpu")
        binding.bind_output(self._outputs[1], "cuda" if self.provider == CUDA else "cpu")
        self._session.run_with_iobinding(binding)
        result, state = binding.get_outputs()
        return result.numpy(), state
