"""The pre-trained generator."""

from typing import Any, NamedTuple

import peft
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.vocabulary import END
from rlcap.generators.grouping import group_by_image
from rlcap.generators.interface import Generator, LogProbs, Step
from rlcap.generators.softmax import BLOCK, gather_at_two_temperatures
from rlcap.generators.vlm.architecture import adapter_config
from rlcap.generators.vlm.attention import (
    IMPLEMENTATION,
    Attention,
    KeyValues,
    PrefixAttention,
    StepAttention,
    TreeAttention,
)
from rlcap.generators.vlm.sizes import ModelSizes
from rlcap.generators.vlm.tokenizer import VLMTokenizer, load_tokenizer
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import Features
from rlcap.models.layers import pad_rows
from rlcap.models.prefix_tree import prefix_tree
from rlcap.models.tokens import token_mask
from rlcap.models.vlm.inputs import load_inputs


class _Cache(NamedTuple):
    images: Tensor  # [R] each row's image
    prefix: list[KeyValues]  # for each layer, one entry for each image
    captions: list[KeyValues]  # for each layer, one entry for each row; empty before any token


class VLMGenerator(Generator):
    """It reads stored image tokens, so it keeps only the language model of `model`.

    An image's prefix, which is its image tokens inside the prompt, is computed once for all of its
    captions. Only the adapters are trained. The model's special tokens can never be written.
    """

    supports_cuda_graphs = False
    tokenizer: VLMTokenizer
    _prompt_ids: Tensor
    _prompt_positions: Tensor
    _image_positions: Tensor
    _banned: Tensor

    def __init__(
        self, base: BaseModelId, model: Any, *, prompt: str, rank: int, max_length: int
    ) -> None:
        super().__init__()
        inputs, tokenizer = load_inputs(base), load_tokenizer(base)
        self.tokenizer, self.max_length = tokenizer, max_length
        self.language_model, self.head = model.get_decoder(), model.get_output_embeddings()
        self.language_model.set_attn_implementation(IMPLEMENTATION)
        self._read_prompt(model.base_model, inputs.for_photo(prompt))
        self._sizes = ModelSizes(inputs.config, len(self._prompt_ids), model.dtype)

        settings = adapter_config(base, rank)
        # peft would warn that the base's name is not that of the folder that it was loaded from.
        del settings["base_model_name_or_path"]
        adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
        self._adapters = {  # under the names that peft gives them in a file
            name.replace(".default.", "."): each
            for name, each in adapted.named_parameters()
            if each.requires_grad
        }
        for module in self.modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                module.cast_input_dtype_enabled = False  # autocast would only cast it back

        banned = torch.zeros(self.head.out_features, dtype=model.dtype)
        banned[tokenizer.banned_model_ids] = banned[len(tokenizer) :] = -torch.inf
        if self.head.bias is not None:
            banned += self.head.bias
        self.register_buffer("_banned", banned, persistent=False)

    def _read_prompt(self, model: Any, example: Any) -> None:
        """The prompt's ids and positions are the same for every photo."""
        ids = example["input_ids"][0]
        positions = torch.arange(len(ids))[None]  # [1, P]
        if hasattr(model, "get_rope_index"):  # Qwen-VL numbers time, row and column: [3, 1, P]
            names = ("input_ids", "mm_token_type_ids", "image_grid_thw")
            positions, _ = model.get_rope_index(**{name: example[name] for name in names})
        self._first_caption_position = int(positions.max()) + 1
        buffers = {
            "_prompt_ids": ids,
            "_prompt_positions": positions,
            "_image_positions": (ids == model.config.image_token_id).nonzero()[:, 0],
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def train(self, mode: bool = True) -> "VLMGenerator":
        """There is no dropout, so sampling and training see the same policy."""
        return super().train(False)

    def trainable(self) -> dict[str, nn.Parameter]:
        return self._adapters

    def constants(self) -> dict[str, Tensor]:
        return {}

    def rows_at_once(self) -> int:
        return self._sizes.rows_at_once(self.max_length, self.device)

    def images_per_backward(self, captions: Tensor) -> int:
        tokens = int(token_mask(captions).sum(dim=(1, 2)).max())
        return self._sizes.images_per_backward(tokens, self.device)

    def log_probs(
        self,
        features: Features,
        captions: Tensor,
        keys: Tensor | None = None,
        temperature: float = 1,
    ) -> LogProbs:
        """An image's captions form a prefix tree. Its root is the last position of the prefix."""
        last_hidden, prefix = self._run_prefix(features)
        rows, mask = captions.flatten(0, 1).cpu(), token_mask(captions)
        row_images = torch.arange(len(rows)) // captions.shape[1]
        inputs = torch.column_stack([row_images, rows[:, :-1]])
        tree = prefix_tree(inputs, mask.flatten(0, 1).cpu())
        roots, others = tree.levels[0], slice(tree.levels[0].stop, tree.levels[-1].stop)
        hidden = last_hidden.index_select(0, row_images[tree.rows[roots]].to(self.device))
        if len(tree.levels) > 1:
            node_rows, depths = tree.rows[others], tree.positions[others]
            images = row_images[node_rows]
            groups = group_by_image(images, len(captions), int(images.bincount().max()))
            # Node j is an ancestor of node i if i's caption passes through j no later than i.
            ids, row, depth = map(
                groups.gather, (torch.arange(others.start, others.stop), node_rows, depths)
            )
            on_path = tree.nodes[row[:, :, None], depth[:, None, :]] == ids[:, None, :]
            visible = on_path & (depth[:, None, :] <= depth[:, :, None]) & (depth > 0)[:, None, :]
            groups = groups._replace(slots=groups.slots.to(self.device))
            attention = TreeAttention(prefix, groups, visible.to(self.device))
            nodes = self._run_tokens(inputs[node_rows, depths], depths - 1, attention)
            hidden = torch.cat([hidden, nodes])
        nodes = tree.nodes.clamp(0, len(hidden) - 1).to(self.device)
        tokens = self._model_ids(rows.to(self.device))
        both = gather_at_two_temperatures(self._logits(hidden), nodes, tokens, temperature)
        return LogProbs(*(each.view(mask.shape) * mask for each in both))

    @torch.no_grad()
    def prefill(self, features: Features) -> Step:
        hidden, prefix = self._run_prefix(features)
        cache = _Cache(torch.arange(len(hidden), device=self.device), prefix, [])
        return Step(self._next_token_logits(hidden), cache)

    def select(self, prefilled: Step, images: Tensor) -> Step:
        """The selected rows still point at the same prefixes, so nothing large is copied."""
        logits, cache = prefilled
        return Step(logits[images], cache._replace(images=cache.images[images]))

    @torch.no_grad()
    def step(
        self, cache: _Cache, parents: Tensor | None, tokens: Tensor, rows_per_image: int
    ) -> Step:
        if parents is None:
            parents = torch.arange(len(tokens), device=tokens.device)
        images = cache.images[parents]
        groups = group_by_image(images, len(cache.prefix[0].keys), int(images.bincount().max()))
        attention = StepAttention(cache.prefix, cache.captions, parents, groups)
        written = cache.captions[0].keys.shape[2] if cache.captions else 0
        hidden = self._run_tokens(tokens, torch.full_like(tokens, written), attention)
        cache = _Cache(images, cache.prefix, attention.captions)
        return Step(self._next_token_logits(hidden), cache)

    def _run_prefix(self, features: Features) -> tuple[Tensor, list[KeyValues]]:
        """The last position's hidden state [B, H], and each layer's keys and values."""
        prompt = self.language_model.get_input_embeddings()(self._prompt_ids)
        image_tokens, *deepstack = features.grids.to(prompt.dtype).split(prompt.shape[1], dim=2)
        embeddings = prompt.repeat(len(image_tokens), 1, 1)  # [B, P, H]
        embeddings[:, self._image_positions] = image_tokens
        extras: dict[str, Any] = {}
        if deepstack:
            is_image = torch.zeros(embeddings.shape[:2], dtype=torch.bool, device=self.device)
            extras["visual_pos_masks"] = is_image.index_fill_(1, self._image_positions, True)
            extras["deepstack_visual_embeds"] = [level.flatten(0, 1) for level in deepstack]
        positions = self._prompt_positions.repeat_interleave(len(embeddings), dim=-2)
        attention = PrefixAttention()
        return self._run(embeddings, positions, attention, **extras)[:, -1], attention.prefix

    def _run_tokens(self, tokens: Tensor, offsets: Tensor, attention: Attention) -> Tensor:
        """The hidden states [R, H] after caption tokens [R] at `offsets` [R] in their captions."""
        embed = self.language_model.get_input_embeddings()
        embeddings = pad_rows(embed(self._model_ids(tokens.to(self.device))))
        positions = F.pad(offsets, (0, len(embeddings) - len(tokens))).to(self.device)
        positions = positions[None] + self._first_caption_position
        return self._run(embeddings[None], positions, attention)[0, : len(tokens)]

    def _run(
        self, embeddings: Tensor, positions: Tensor, attention: Attention, **extras: Any
    ) -> Tensor:
        return self.language_model(
            inputs_embeds=embeddings,
            position_ids=positions,
            use_cache=False,
            shared_prefix_attention=attention,
            longest_sequence=len(self._prompt_ids) + self.max_length,
            **extras,
        ).last_hidden_state

    def _logits(self, hidden: Tensor) -> Tensor:
        """In float32 and by the model's ids, with a round number of rows."""
        return F.linear(pad_rows(hidden), self.head.weight, self._banned).float()

    def _next_token_logits(self, hidden: Tensor) -> Tensor:
        logits, end = self._logits(hidden)[: len(hidden)], self.tokenizer.model_end_id
        logits[:, [END, end]] = logits[:, [end, END]]
        padding = -logits.shape[1] % BLOCK
        return F.pad(logits, (0, padding), value=-torch.inf) if padding else logits

    def _model_ids(self, tokens: Tensor) -> Tensor:
        end = self.tokenizer.model_end_id
        return torch.where(tokens == END, end, tokens.masked_fill(tokens == end, END))
