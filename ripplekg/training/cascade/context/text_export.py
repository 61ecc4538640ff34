"""Exporting a sentence-transformers model, so that workers can embed text without torch."""

import hashlib
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import platformdirs
import torch

from ripplekg.inference.cascade.text import ENCODER_FILE, TOKENIZER_FILE
from ripplekg.progress import progress_bar
from ripplekg.training.cascade.context.pretrained import loading
from ripplekg.training.export import export_onnx


class _OneText(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> Any:
        features = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
        return self.model(features)["sentence_embedding"]


def add_text_encoder(name: str, folder: Path) -> None:
    """Put the encoder's ONNX graph and tokenizer in a model folder. Exports are cached."""
    # A model in a folder may have been changed since it was last exported.
    stamps = [path.stat().st_mtime_ns for path in sorted(Path(name).rglob("*"))]
    key = repr((name, stamps, version("torch"), version("sentence-transformers")))
    cached = platformdirs.user_cache_path("ripplekg") / "text"
    cached.mkdir(parents=True, exist_ok=True)
    cached /= hashlib.sha256(key.encode()).hexdigest()[:16]
    if not (cached / ENCODER_FILE).exists():
        with tempfile.TemporaryDirectory(dir=cached.parent) as draft:
            with progress_bar("Exporting the text model"):
                _export(name, Path(draft))
            cached.mkdir(exist_ok=True)
            for file in (TOKENIZER_FILE, ENCODER_FILE):
                (Path(draft) / file).replace(cached / file)
    for file in (ENCODER_FILE, TOKENIZER_FILE):
        shutil.copyfile(cached / file, folder / file)


def _export(name: str, folder: Path) -> None:
    from sentence_transformers import SentenceTransformer

    with loading(name, "--text-model"):
        model = SentenceTransformer(
            name, device="cpu", model_kwargs={"attn_implementation": "eager"}
        )
    tokenizer = model.tokenizer.backend_tokenizer
    tokenizer.no_padding()
    tokenizer.enable_truncation(model.max_seq_length)
    tokenizer.save(str(folder / TOKENIZER_FILE))
    example = {"tokens": torch.tensor([tokenizer.encode("An example to trace.").ids])}
    export_onnx(_OneText(model), example, ["embedding"], folder / ENCODER_FILE, free_axes=2)
