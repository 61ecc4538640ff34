"""The whole chain, from `ripplekg context` to a served model, on a T5 of a few thousand weights."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from msgspec.structs import replace
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from ripplekg.cli import main
from ripplekg.errors import RippleError
from ripplekg.inference.cascade.student import Student, describe_events, student_card_in
from ripplekg.inference.labels.truth import Truth
from ripplekg.inference.models.model import load_engine
from ripplekg.messages import encoder
from ripplekg.settings import Settings
from ripplekg.times import DAY
from ripplekg.training.cascade.context.attach import check_context
from ripplekg.training.cascade.context.student_fit import Course, make_student, write_student
from ripplekg.training.cascade.fit import fit_cascades
from ripplekg.training.history import Split, material_from
from tests.world import random_events, write_pack

NAMES = [f"n{number}" for number in range(20)]
WORDS = ["<pad>", "</s>", "<unk>", "New", "joins", "meets", "moved", "on", *NAMES]


def tiny_t5(**config):
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_heads": 2, "num_layers": 2}
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=len(WORDS), decoder_start_token_id=0, dropout_rate=0.0, **sizes, **config
    )
    return transformers.T5ForConditionalGeneration(config).eval(), tokenizer


class Terse:
    model, url = "terse", None

    def answer(self, prompts, max_tokens):
        self.prompts = prompts
        return ((prompt, "moved on") for prompt in prompts)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    for part in tiny_t5():
        part.save_pretrained(folder / "base")
    pack = write_pack(folder / "pack.toml", ["add A joins B; A joins C; delete A joins C"])
    events = random_events(0, 240, len(NAMES), {"joins": 1, "meets": 1}, a_day=4)
    settings = Settings(rules=pack, hops=1, context="student", student=str(folder / "student"))
    material = material_from(events, Split(45 * DAY, 60 * DAY), Truth(settings), settings)
    teacher, course = Terse(), Course(str(folder / "base"), 20, 6, 40, 0)
    card = make_student(material.graph, material.fit, teacher, course, folder / "student")
    return SimpleNamespace(**locals())


@pytest.fixture
def prompts_written(monkeypatch):
    """All the prompts that reach a student's network."""
    seen, batches = [], Student.batches
    monkeypatch.setattr(
        Student, "batches", lambda self, new: seen.extend(new) or batches(self, new)
    )
    return seen


def test_the_student_learns_what_the_teacher_wrote(world, prompts_written):
    assert all("Consequences: Ended: " in prompt for prompt in world.teacher.prompts)
    assert world.card.loss_after < world.card.loss_before / 2
    student, prompt = Student(world.folder / "student", "cpu"), "New: n1, joins, n2."
    assert student.write([prompt, prompt]) + student.write([prompt]) == ["moved on"] * 3
    assert prompts_written == [prompt]


@pytest.mark.parametrize(
    "config", [{}, {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}]
)
def test_the_export_writes_as_the_library_does_in_any_batch(world, tmp_path, config):
    model, tokenizer = tiny_t5(initializer_factor=3.0, **config)
    rng = np.random.default_rng(0)
    prompts = [" ".join(rng.choice(NAMES, size)) for size in [*range(2, 22), 300]]
    inputs = tokenizer(prompts, padding=True, truncation=True, max_length=128, return_tensors="pt")
    # Ending on a word that it often writes makes rows leave the batch at different steps.
    end = int(model.generate(**inputs, max_new_tokens=6)[:, 3:].flatten().mode().values)
    tokens = model.generate(**inputs, max_new_tokens=6, eos_token_id=end, pad_token_id=0)
    write_student(model, tokenizer, replace(world.card, end_token=end), tmp_path)
    student = Student(tmp_path, "cpu")
    expected = tokenizer.batch_decode(
        tokens.masked_fill(tokens == end, 0), skip_special_tokens=True
    )
    assert student.write(prompts) == expected
    assert len(set(expected)) > 3 and len({len(text.split()) for text in expected}) > 1

    _, tokens, mask = next(student.batches(prompts))
    together = list(student.steps(tokens, mask))
    for row in range(len(tokens)):
        for (rows, logits), (_, alone) in zip(
            together, student.steps(tokens[[row]], mask[[row]]), strict=False
        ):
            assert logits[rows == row][0].tobytes() == alone[0].tobytes()


def test_taus_reads_the_student_only_on_later_events_with_candidates(
    world, tmp_path, prompts_written
):
    graph, fit, later = world.material[:3]
    fit.batch.texts[:] = np.where(fit.batch.views["time"] < world.card.tuned_until, "known", None)
    fit_cascades(world.material, world.settings, tmp_path)
    assert prompts_written and not any("known" in prompt for prompt in prompts_written)

    prompts_written.clear()
    [hop] = load_engine(tmp_path, graph, "cpu").cascade(later.batch, [0])
    with_candidates = np.unique(hop.candidates["event"])
    assert 0 < len(with_candidates) < len(later.complete)
    assert sorted(prompts_written) == sorted(
        {*describe_events(graph, later.batch, with_candidates)}
    )


def test_a_student_that_knows_all_the_training_events_is_refused(world, tmp_path):
    fit = world.material.fit
    early = world.material._replace(fit=fit.take(fit.batch.views["time"] < world.card.tuned_until))
    with pytest.raises(RippleError, match="leaves none to train on"):
        fit_cascades(early, world.settings, tmp_path)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"context": "student"}, "needs --student"),
        ({"student": "somewhere"}, "no effect"),
        ({"context": "student", "student": "nowhere"}, "nowhere has no student"),
    ],
)
def test_a_missing_student_is_named(given, complaint):
    with pytest.raises(RippleError, match=complaint):
        check_context(Settings(**given))


def test_a_student_writes_without_torch(world):
    code = (
        "import sys, pathlib; from ripplekg.inference.cascade.student import Student;"
        "print(Student(pathlib.Path(sys.argv[1]), 'cpu').write(['New: n1, joins, n2.']),"
        " {'torch', 'transformers'} & sys.modules.keys())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, world.folder / "student"])
    assert printed.strip() == b"['moved on'] set()"


def test_the_command_with_a_local_teacher(world, tmp_path):
    teacher, tokenizer = tiny_t5(initializer_factor=3.0)
    for part in (teacher, tokenizer):
        part.save_pretrained(tmp_path / "teacher")
    (tmp_path / "events.jsonl").write_bytes(encoder.encode_lines(world.events))
    words = ["context", tmp_path / "events.jsonl", "--rules", world.pack, "--out", tmp_path / "out"]
    words += ["--teacher", tmp_path / "teacher", "--base", world.course.base]
    words += ["--rationales", 9, "--max-tokens", 5, "--epochs", 1]
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert "Tuned on 9 model-written rationales" in result.output
    lines = (tmp_path / "out" / "rationales.jsonl").read_text().splitlines()
    assert len(lines) == 9 and all(json.loads(line)["model_written"] for line in lines)
    assert student_card_in(tmp_path / "out").tuned_until <= world.card.tuned_until
