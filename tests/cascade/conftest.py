import re
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer

from ripplekg.inference.labels.truth import Truth
from ripplekg.settings import Settings
from ripplekg.training.cascade.mining.mine import mine_patterns
from ripplekg.training.history import cut_at, material_from, split_of
from ripplekg.training.lessons import LabelledHops
from tests.world import random_events, write_pack

RULES = [
    "add A helps B; B trusts C; add A likes C",
    "add A likes B; B fears C; delete A trusts C",
    "add A joins B; A joins C; delete A joins C",
]


@pytest.fixture(scope="package")
def small_text_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "add", "delete", "likes", "trusts"]
    words += ["joins", *(f"n{number}" for number in range(30))]
    BertTokenizer({word: row for row, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=2, **sizes)).save_pretrained(
        folder
    )
    return str(folder)


@pytest.fixture(scope="package")
def world(tmp_path_factory, small_text_model):
    """A mined stream in which every third entity is never the object of a true update."""
    pack = write_pack(tmp_path_factory.mktemp("world") / "pack.toml", RULES)
    events = random_events(1, 900, 30, {"helps": 3, "trusts": 2, "fears": 1, "joins": 1})
    settings = Settings(rules=pack, forecast=False, text_model=small_text_model)
    split = split_of(events)
    history, stream = cut_at(events, split.calibrate_until)
    material = material_from(history, split, Truth(settings), settings)
    names = material.graph.entities.names

    def with_exceptions(labels):
        kept = [int(names[one][1:]) % 3 != 0 for one in labels.changes["object"]]
        return labels._replace(changes=labels.changes[kept])

    mined = mine_patterns(material.graph, material.fit, 2, {}, 0)
    material = material._replace(
        fit=with_exceptions(material.fit), held_out=with_exceptions(material.held_out)
    )
    lessons = LabelledHops.of(material.graph, material.fit, 2, {})
    return SimpleNamespace(
        settings=settings,
        events=events,
        history=history,
        stream=stream,
        material=material,
        mined=mined._replace(lessons=lessons, fallback_sample=lessons.frontier[:0]),
    )


def install(folder, scorers):
    """What pip leaves of a package with these entry points."""
    record = folder / "object_rate-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {folder.name}\nVersion: 1.0")
    lines = [f"{name} = {target}" for name, target in scorers["ripplekg.scorers"].items()]
    (record / "entry_points.txt").write_text("\n".join(["[ripplekg.scorers]", *lines]))


@pytest.fixture(scope="package", autouse=True)
def plugins(tmp_path_factory):
    """The example of docs/how-to/scorers.md as it is written there, and some faulty ones."""
    page = (Path(__file__).parents[2] / "docs" / "how-to" / "scorers.md").read_text()
    blocks = dict(re.findall(r"^```(toml|python)\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    folder = tmp_path_factory.mktemp("site")
    (folder / "object_rate.py").write_text(blocks["python"])
    (folder / "object_logit.py").write_text(blocks["python"].replace("np.array(", "np.log("))
    points = tomllib.loads(blocks["toml"])["project"]["entry-points"]
    points["ripplekg.scorers"] |= {
        "gone": "no_such_module",
        "half": "json",
        "logit": "object_logit",
    }
    install(folder, points)
    sys.path.append(str(folder))
    yield
    sys.path.remove(str(folder))
