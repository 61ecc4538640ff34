"""The methods that read names as text."""

import copy
import math
from collections import deque
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import Tensor, nn

from ripplekg.inference.cascade.text import TOKENIZER_FILE
from ripplekg.research.baselines.network import Network, Tensors, contrast
from ripplekg.research.baselines.scorer import PADDING, BaselineCard, query_text
from ripplekg.training.cascade.context.pretrained import loading
from ripplekg.training.examples import Training

_MARGIN, _TEMPERATURE, _EARLIER_STEPS = 0.02, 0.05, 2
_PIECES = 768


class SimKgc(Network):
    """Two pretrained encoders, for queries and for objects, under InfoNCE (Wang et al., 2022).

    Each is the first layer of the text model. They share its word embeddings, which stay fixed.
    """

    reads = ("names",)
    learning_rate, steps, candidates_a_step = 3e-4, 90, 32

    def __init__(self, card: BaselineCard, training: Training, folder: Path) -> None:
        super().__init__(card, training, folder)
        name = training.settings.text_model
        with loading(name, "--text-model"):
            pretrained = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
            tokenizer = transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
        tokenizer.no_padding()
        tokenizer.save(str(folder / TOKENIZER_FILE))
        config = copy.deepcopy(pretrained.config)
        config.num_hidden_layers = 1
        self.queries, self.objects = (type(pretrained)(config) for _ in range(2))
        for encoder in (self.queries, self.objects):
            encoder.load_state_dict(pretrained.state_dict(), strict=False)
            encoder.set_input_embeddings(pretrained.get_input_embeddings().requires_grad_(False))
        self.sharpness = nn.Parameter(torch.tensor(-math.log(_TEMPERATURE)))
        nn.init.constant_(self.scale, 0.25)
        self._earlier: deque[Tensor] = deque(maxlen=_EARLIER_STEPS)

    def scores(self, x: Tensors, true: Tensor | None) -> tuple[Tensor, Tensor | float]:
        asked = _embed(self.queries, x["query_tokens"])
        nodes = _embed(self.objects, x["name_tokens"])
        scores = self.sharpness.exp() * (asked @ nodes.T)[x["query"], x["object_node"]]
        if true is None or not true.any():
            return scores, 0
        # The step's nodes are the in-batch negatives, and hold the subject: the self-negative.
        cosines = asked[x["query"][true]] @ torch.cat([nodes, *self._earlier]).T
        self._earlier.append(nodes.detach())
        margins = _MARGIN * nn.functional.one_hot(x["object_node"][true], cosines.shape[1])
        return scores, contrast(self.sharpness.exp() * (cosines - margins), x, true)


def _embed(encoder: nn.Module, tokens: Tensor) -> Tensor:
    present = tokens != PADDING
    states = encoder(input_ids=tokens, attention_mask=present.long()).last_hidden_state
    return nn.functional.normalize((states * present[..., None]).sum(dim=1))


class Kgt5(Network):
    """A T5 that learns from nothing to write a query's object (Saxena et al., 2022).

    A candidate scores the log chance of its object's name.
    """

    reads = ("names",)
    learning_rate, steps, candidates_a_step = 0.003, 900, 64

    def __init__(self, card: BaselineCard, training: Training, folder: Path) -> None:
        super().__init__(card, training, folder)
        tokenizer = _tokenizer_for(training)
        tokenizer.save(str(folder / TOKENIZER_FILE))
        config = transformers.T5Config(  # type: ignore[call-arg]
            vocab_size=tokenizer.get_vocab_size(),
            d_model=48,
            d_kv=16,
            d_ff=96,
            num_heads=2,
            num_layers=2,
            num_decoder_layers=1,
            dropout_rate=0,
            use_cache=False,
            attn_implementation="eager",
        )
        self.t5 = transformers.T5ForConditionalGeneration(config)
        nn.init.constant_(self.scale, 0.1)

    def scores(self, x: Tensors, true: Tensor | None) -> tuple[Tensor, Tensor | float]:
        present = (x["query_tokens"] != PADDING).long()
        asked = self.t5.encoder(input_ids=x["query_tokens"], attention_mask=present)[0]
        names = x["name_tokens"][x["object_node"]]
        logits = self.t5(
            encoder_outputs=(asked[x["query"]],),
            attention_mask=present[x["query"]],
            decoder_input_ids=nn.functional.pad(names[:, :-1], (1, 0), value=PADDING),
        ).logits
        written = names != PADDING
        logs = logits.log_softmax(dim=2).gather(2, names[..., None])[..., 0]
        scores = (logs * written).sum(dim=1)
        if true is None or not true.any():
            return scores, 0
        return scores, -scores[true].sum() / written[true].sum()


def _tokenizer_for(training: Training) -> Tokenizer:
    """Byte-pair pieces of the training candidates' own text."""
    graph, candidates = training.graph, training.examples[0].candidates
    some = candidates[np.linspace(0, len(candidates) - 1, 5000).astype(int)]
    texts = [
        f"{query_text(graph, op, subject, relation)} {graph.entities.names[object]}"
        for op, subject, relation, object in some[["op", "subject", "relation", "object"]].tolist()
    ]
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(
        vocab_size=_PIECES, special_tokens=["<pad>", "</s>", "<unk>"], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 1)])
    return tokenizer
