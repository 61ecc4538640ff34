"""A T5 model as two ONNX graphs: one reads the prompt, and one writes the next token.

The library's own forward pass keeps its cache in objects that cannot be traced, so these modules
call its layers directly. Keys and values lie side by side, as [rows, 2·heads, tokens, width].
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ripplekg.inference.cascade.student import READER_FILE, WRITER_FILE
from ripplekg.training.export import export_onnx


def _heads(attention: Any, flat: Tensor) -> Tensor:
    shape = (flat.shape[0], flat.shape[1], -1, attention.key_value_proj_dim)
    return flat.reshape(shape).transpose(1, 2)


def _keys_and_values(attention: Any, states: Tensor) -> Tensor:
    return _heads(attention, torch.cat([attention.k(states), attention.v(states)], 2))


def _attend(attention: Any, states: Tensor, memory: Tensor, bias: Tensor) -> Any:
    keys, values = memory.split(attention.n_heads, 1)  # type: ignore[no-untyped-call]
    weights = (_heads(attention, attention.q(states)) @ keys.transpose(2, 3) + bias).softmax(3)
    return attention.o((weights @ values).transpose(1, 2).flatten(2))


def _padding_bias(mask: Tensor) -> Tensor:
    return (mask[:, None, None, :] - 1).float() * 1e9


def _position_bias(stack: Any, length: int) -> Any:
    """[1, heads, length, length]"""
    return stack.block[0].layer[0].SelfAttention.compute_bias(length, length).detach()


class _Reader(nn.Module):
    def __init__(self, model: Any, longest: int) -> None:
        super().__init__()
        self.encoder, self.bias = model.encoder, _position_bias(model.encoder, longest)
        self.readers = nn.ModuleList(one.layer[1].EncDecAttention for one in model.decoder.block)

    def forward(self, tokens: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        length = tokens.shape[1]
        bias = self.bias[:, :, :length, :length] + _padding_bias(mask)
        states = self.encoder.embed_tokens(tokens)
        for own, feed_forward in (block.layer for block in self.encoder.block):
            normal = own.layer_norm(states)
            memory = _keys_and_values(own.SelfAttention, normal)
            states = feed_forward(states + _attend(own.SelfAttention, normal, memory, bias))
        states = self.encoder.final_layer_norm(states)
        return tuple(_keys_and_values(attention, states) for attention in self.readers)


class _Writer(nn.Module):
    def __init__(self, model: Any, longest: int) -> None:
        super().__init__()
        self.decoder, self.head = model.decoder, model.lm_head
        self.bias = _position_bias(model.decoder, longest)
        self.scale = model.config.d_model**-0.5 if model.config.scale_decoder_outputs else 1.0

    def forward(self, token: Tensor, mask: Tensor, *caches: Tensor) -> tuple[Tensor, ...]:
        position = caches[1].shape[2]
        bias, padding = (
            self.bias[:, :, position : position + 1, : position + 1],
            _padding_bias(mask),
        )
        states, pasts = self.decoder.embed_tokens(token[:, None]), []
        for block, memory, past in zip(self.decoder.block, caches[::2], caches[1::2], strict=True):
            own, cross, feed_forward = block.layer
            normal = own.layer_norm(states)
            pasts.append(torch.cat([past, _keys_and_values(own.SelfAttention, normal)], 2))
            states = states + _attend(own.SelfAttention, normal, pasts[-1], bias)
            read = _attend(cross.EncDecAttention, cross.layer_norm(states), memory, padding)
            states = feed_forward(states + read)
        return self.head(self.decoder.final_layer_norm(states)[:, 0] * self.scale), *pasts


@torch.no_grad()
def export_student(model: Any, prompt_tokens: int, max_tokens: int, folder: Path) -> None:
    tokens = torch.ones(2, 3, dtype=torch.int64)
    example = {"tokens": tokens, "mask": tokens.clone()}
    reader, layers = _Reader(model.eval(), prompt_tokens), range(len(model.decoder.block))
    export_onnx(reader, example, [f"memory_{n}" for n in layers], folder / READER_FILE, free_axes=2)
    state = {"token": tokens[:, 0], "mask": example["mask"]}
    for layer, memory in enumerate(reader(*example.values())):
        state[f"memory_{layer}"], state[f"past_{layer}"] = memory, memory[:, :, :1].clone()
    outputs = ["logits", *(f"present_{n}" for n in layers)]
    export_onnx(_Writer(model, max_tokens), state, outputs, folder / WRITER_FILE, free_axes=3)
