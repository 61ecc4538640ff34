import re
import shutil

from ripplekg.messages import encoder
from ripplekg.storage.registry import Registry
from tests.streams.harness import Site


def test_a_worker_with_the_default_model_imports_neither_research_nor_torch(
    trained, broker, tmp_path
):
    events = tmp_path / "events.jsonl"
    events.write_bytes(encoder.encode_lines(trained.history[:500]))
    with Site(broker, tmp_path) as site:
        shutil.copytree(trained.folder, site.home / "models" / trained.version)
        Registry(site.home).choose(trained.version)
        worker = site.worker(program=("-v", "-m", "ripplekg"))  # -v logs every import
        site.succeed("produce", events)
        assert any(one["updates"] for one in site.read("updates", 500))
        imported = re.findall(r"^import '([\w.]+)'", worker.output, re.MULTILINE)
    assert "ripplekg.inference.cascade.taus" in imported
    unwanted = ("ripplekg.research", "ripplekg.training", "torch", "transformers")
    assert [name for name in imported if name.startswith(unwanted)] == []
