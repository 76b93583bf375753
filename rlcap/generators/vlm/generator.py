"""The pre-trained generator."""

from typing import Any

import peft
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.vocabulary import END
from rlcap.generators.interface import Generator, LogProbs, Step
from rlcap.generators.softmax import BLOCK, gather_at_two_temperatures
from rlcap.generators.vlm.architecture import adapter_config
from rlcap.generators.vlm.backbone import Backbone, Layout
from rlcap.generators.vlm.fused import fuse_layers
from rlcap.generators.vlm.layers import (
    GatedMLP,
    LoRALinear,
    OnlyNeededRows,
    linear,
    replace_layers,
    round_rows,
)
from rlcap.generators.vlm.packed import PackedLayout
from rlcap.generators.vlm.padded import PaddedLayout
from rlcap.generators.vlm.sizes import ModelSizes
from rlcap.generators.vlm.tokenizer import VLMTokenizer, load_tokenizer
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import Features
from rlcap.models.tokens import token_mask
from rlcap.models.vlm.inputs import load_inputs
from rlcap.runtime.halves import batches_at_once
from rlcap.runtime.memory import release_freed_memory


class VLMGenerator(Generator):
    """It reads stored image tokens, so it keeps only the language model of `model`.

    An image's prefix, which is its image tokens inside the prompt, is computed once for all of its
    captions. Only the adapters are trained. The model's special tokens can never be written.
    """

    graphs_decoding = False  # its steps are graphs of their own, so that it can stop early
    tokenizer: VLMTokenizer
    _banned: Tensor

    def __init__(
        self, base: BaseModelId, model: Any, *, prompt: str, rank: int, max_length: int
    ) -> None:
        super().__init__()
        inputs, tokenizer = load_inputs(base), load_tokenizer(base)
        self.tokenizer, self.max_length = tokenizer, max_length
        self.backbone = Backbone(model, inputs.for_photo(prompt), max_length)
        self.head = model.get_output_embeddings()
        self._packed, self._padded = PackedLayout(self.backbone), PaddedLayout(self.backbone)
        self.graphs_training = self._padded.graphs_prefixes
        self._sizes = ModelSizes(inputs.config, self.backbone.prefix_length, self.head.weight.dtype)

        settings = adapter_config(base, rank)
        # peft would warn that the base's name is not that of the folder that it was loaded from.
        del settings["base_model_name_or_path"]
        adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
        self._adapters = {  # under the names that peft gives them in a file
            name.replace(".default.", "."): each
            for name, each in adapted.named_parameters()
            if each.requires_grad
        }
        replace_layers(self.backbone)
        # After the last layer's attention, nothing reads a prefix's positions except its last.
        for layer in self.backbone.language_model.layers[-1:]:
            if isinstance(getattr(layer, "mlp", None), GatedMLP):
                layer.mlp = OnlyNeededRows(layer.mlp)

        banned = torch.zeros(self.head.out_features, dtype=self.head.weight.dtype)
        banned[tokenizer.banned_model_ids] = banned[len(tokenizer) :] = -torch.inf
        if self.head.bias is not None:
            banned += self.head.bias
        self.register_buffer("_banned", banned, persistent=False)
        super().train(False)

    def train(self, mode: bool = True) -> VLMGenerator:
        """There is no dropout, so sampling and training see the same policy."""
        return self

    def trainable(self) -> dict[str, nn.Parameter]:
        return self._adapters

    def constants(self) -> dict[str, Tensor]:
        return {}

    def fix_weights(self) -> None:
        """Merges the adapters into the base, except in bfloat16, which would round them away."""
        for layer in self.modules():
            if isinstance(layer, LoRALinear) and layer.weight.dtype == torch.float32:
                layer.merge()
        self.stop_training()

    def stop_training(self) -> None:
        if self.fixed_shapes:
            fuse_layers(self.backbone.language_model)
            self._padded.forget_graphs()

    def rows_at_once(self) -> int:
        return self._sizes.rows_at_once(self.max_length, self.device)

    def release_memory(self) -> None:
        """On a CPU, its large blocks of ever new sizes would otherwise fragment the heap."""
        if self.device.type == "cpu":
            release_freed_memory()

    def backward_passes_at_once(self) -> int:
        return batches_at_once(self.device)

    def images_per_backward(self, captions: Tensor) -> int:
        tokens = captions[0].numel()
        if not self.fixed_shapes:
            tokens = int(token_mask(captions).sum(dim=(1, 2)).max())
        return self._sizes.images_per_backward(tokens, self.device)

    def log_probs(
        self,
        features: Features,
        captions: Tensor,
        keys: Tensor | None = None,
        temperature: float = 1,
    ) -> LogProbs:
        tokens, mask = self._model_ids(captions), token_mask(captions)
        hidden, rows = self._layout.teach(features.grids, tokens, mask)
        both = gather_at_two_temperatures(self._logits(hidden), rows, tokens, temperature)
        return LogProbs(*(each * mask for each in both))

    @torch.no_grad()
    def prefill(self, features: Features) -> Step:
        hidden, cache = self._layout.prefill(features.grids)
        return Step(self._next_token_logits(hidden), cache)

    def select(self, prefilled: Step, images: Tensor) -> Step:
        return Step(prefilled.logits[images], self._layout.select(prefilled.cache, images))

    @torch.no_grad()
    def step(self, cache: Any, parents: Tensor | None, tokens: Tensor, rows_per_image: int) -> Step:
        hidden, cache = self._layout.step(cache, parents, self._model_ids(tokens), rows_per_image)
        return Step(self._next_token_logits(hidden), cache)

    @property
    def _layout(self) -> Layout:
        return self._padded if self.fixed_shapes else self._packed

    def _logits(self, hidden: Tensor) -> Tensor:
        """In float32 and by the model's ids. Further rows may follow those of `hidden`."""
        return linear(round_rows(hidden), self.head.weight, self._banned).float().contiguous()

    def _next_token_logits(self, hidden: Tensor) -> Tensor:
        logits, end = self._logits(hidden)[: len(hidden)], self.tokenizer.model_end_id
        logits[:, END], logits[:, end] = logits[:, end], logits[:, END].clone()
        padding = -logits.shape[1] % BLOCK
        return F.pad(logits, (0, padding), value=-torch.inf) if padding else logits

    def _model_ids(self, tokens: Tensor) -> Tensor:
        end = self.tokenizer.model_end_id
        return torch.where(tokens == END, end, tokens.masked_fill(tokens == end, END))
