import msgspec
import pytest

from ripplekg.inference import runtime
from ripplekg.inference.models.activation import activation_of
from ripplekg.inference.processor import Processor
from ripplekg.messages import LogRecord, UpdateSet
from tests.world import replica_of

pytestmark = pytest.mark.skipif(
    runtime.provider_in_use("auto") != runtime.CUDA,
    reason="needs a GPU, the CUDA libraries and onnxruntime-gpu (`make gpu`)",
)

TOLERANCE = 1e-4  # sums in another order stay far below this, and TF32 does not


def published(trained, provider, size):
    """With thresholds of 0, so that no rounding decides what is in a set."""
    replica = replica_of(trained.history)
    activation = activation_of(trained.registry, trained.version)
    activation = msgspec.structs.replace(activation, thresholds=(0.0, 0.0), forecast_threshold=0.0)
    replica.apply(LogRecord.of(trained.stream, activation=activation))
    processor = Processor(replica, trained.registry, provider)
    parts = (trained.stream[start:][:size] for start in range(0, len(trained.stream), size))
    return [body for part in parts for _, body in processor.answer(part).published]


def scores_of(body):
    one = msgspec.json.decode(body, type=UpdateSet)
    updates = {(u.op, u.subject, u.relation, u.object): u.score for u in one.updates}
    return updates, [expected.score for expected in one.forecast.objects[:3]]


def test_cuda_gives_the_update_sets_of_the_cpu(trained):
    on_cpu, on_gpu = (map(scores_of, published(trained, where, 500)) for where in ("cpu", "cuda"))
    for (updates, forecast), (gpu_updates, gpu_forecast) in zip(on_cpu, on_gpu, strict=True):
        assert gpu_updates == pytest.approx(updates, abs=TOLERANCE)
        assert gpu_forecast == pytest.approx(forecast, abs=TOLERANCE)


def test_on_cuda_update_sets_do_not_depend_on_the_batch(trained):
    assert published(trained, "cuda", 500) == published(trained, "cuda", 7)


def test_tf32_is_off(trained):
    session = runtime.Session(trained.folder / "taus.onnx", "cuda")._session
    assert session.get_provider_options()[runtime.CUDA]["use_tf32"] == "0"
