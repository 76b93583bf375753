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
    PackedAttention,
    StepAttention,
    Tree,
)
from rlcap.generators.vlm.layers import (
    GatedMLP,
    LoRALinear,
    OnlyNeededRows,
    linear,
    needed_rows,
    replace_layers,
    round_rows,
)
from rlcap.generators.vlm.sizes import ModelSizes
from rlcap.generators.vlm.tokenizer import VLMTokenizer, load_tokenizer
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import Features
from rlcap.models.prefix_tree import PrefixTree, prefix_tree
from rlcap.models.tokens import token_mask
from rlcap.models.vlm.inputs import load_inputs
from rlcap.runtime.halves import batches_at_once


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
    _is_image: Tensor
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
        self._sizes = ModelSizes(inputs.config, len(self._prompt_ids), self.head.weight.dtype)

        settings = adapter_config(base, rank)
        # peft would warn that the base's name is not that of the folder that it was loaded from.
        del settings["base_model_name_or_path"]
        adapted = peft.get_peft_model(model, peft.LoraConfig(**settings))
        self._adapters = {  # under the names that peft gives them in a file
            name.replace(".default.", "."): each
            for name, each in adapted.named_parameters()
            if each.requires_grad
        }
        replace_layers(self.language_model)
        # After the last layer's attention, nothing reads a prefix's positions except its last.
        for layer in self.language_model.layers[-1:]:
            if isinstance(getattr(layer, "mlp", None), GatedMLP):
                layer.mlp = OnlyNeededRows(layer.mlp)

        banned = torch.zeros(self.head.out_features, dtype=self.head.weight.dtype)
        banned[tokenizer.banned_model_ids] = banned[len(tokenizer) :] = -torch.inf
        if self.head.bias is not None:
            banned += self.head.bias
        self.register_buffer("_banned", banned, persistent=False)

    def _read_prompt(self, model: Any, example: Any) -> None:
        """The prompt's ids and positions are the same for every photo."""
        ids = example["input_ids"][0]
        is_image, positions = ids == model.config.image_token_id, torch.arange(len(ids))[None]
        if hasattr(model, "get_rope_index"):  # Qwen-VL numbers time, row and column: [3, 1, P]
            names = ("input_ids", "mm_token_type_ids", "image_grid_thw")
            positions, _ = model.get_rope_index(**{name: example[name] for name in names})
        self._first_caption_position = int(positions.max()) + 1
        self._shared = int(is_image.nonzero()[0])  # the text before the image
        buffers = {"_prompt_ids": ids, "_prompt_positions": positions, "_is_image": is_image}
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def train(self, mode: bool = True) -> "VLMGenerator":
        """There is no dropout, so sampling and training see the same policy."""
        return super().train(False)

    def trainable(self) -> dict[str, nn.Parameter]:
        return self._adapters

    def constants(self) -> dict[str, Tensor]:
        return {}

    def fix_weights(self) -> None:
        """Merges the adapters into the base, except in bfloat16, which would round them away."""
        for layer in self.modules():
            if isinstance(layer, LoRALinear) and layer.weight.dtype == torch.float32:
                layer.merge()

    def rows_at_once(self) -> int:
        return self._sizes.rows_at_once(self.max_length, self.device)

    def backward_passes_at_once(self) -> int:
        return batches_at_once(self.device)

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
        rows, mask = captions.flatten(0, 1).cpu(), token_mask(captions)
        row_images = torch.arange(len(rows)) // captions.shape[1]
        inputs = torch.column_stack([row_images, rows[:, :-1]])
        tree = prefix_tree(inputs, mask.flatten(0, 1).cpu())
        roots, others = tree.levels[0], torch.arange(tree.levels[0].stop, tree.levels[-1].stop)
        node_rows, depths = tree.rows[others], tree.positions[others]
        packed = self._pack_tree(tree, others, row_images, len(captions)) if len(others) else None
        node_tokens, offsets = inputs[node_rows, depths].to(self.device), depths.to(self.device) - 1
        hidden, _ = self._run_packed(features, node_tokens, offsets, packed)
        # Each node's row in `hidden`. A root has that of its image.
        places = torch.cat([row_images[tree.rows[roots]], others - roots.stop + len(captions)])
        nodes = places[tree.nodes.clamp(0, len(places) - 1)].to(self.device)
        tokens = self._model_ids(rows.to(self.device))
        both = gather_at_two_temperatures(self._logits(hidden), nodes, tokens, temperature)
        return LogProbs(*(each.view(mask.shape) * mask for each in both))

    @torch.no_grad()
    def prefill(self, features: Features) -> Step:
        nothing = torch.zeros(0, dtype=torch.int64, device=self.device)
        hidden, prefix = self._run_packed(features, nothing, nothing, None)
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
        positions = torch.full_like(tokens, self._first_caption_position + written)[None]
        hidden = self._run(self._embed(self._model_ids(tokens)), positions, attention)
        cache = _Cache(images, cache.prefix, attention.captions)
        return Step(self._next_token_logits(hidden), cache)

    def _pack_tree(self, tree: PrefixTree, nodes: Tensor, row_images: Tensor, count: int) -> Tree:
        """Groups the tree's `nodes` by their image, of `count`, and marks what each one sees."""
        images = row_images[tree.rows[nodes]]
        groups = group_by_image(images, count, int(images.bincount().max()))
        ids, row, depth = map(groups.gather, (nodes, tree.rows[nodes], tree.positions[nodes]))
        # Node j is an ancestor of node i if i's caption passes through j no later than i.
        on_path = tree.nodes[row[:, :, None], depth[:, None, :]] == ids[:, None, :]
        visible = on_path & (depth[:, None, :] <= depth[:, :, None]) & (depth > 0)[:, None, :]
        mask = F.pad(visible, (len(self._prompt_ids), 0), value=True)[:, None]
        return Tree(groups._replace(slots=groups.slots.to(self.device)), mask.to(self.device))

    def _run_packed(
        self, features: Features, tokens: Tensor, offsets: Tensor, tree: Tree | None
    ) -> tuple[Tensor, list[KeyValues]]:
        """One pass over B prefixes, and over R caption tokens at `offsets` in their captions.

        Returns the hidden states [B + R, H] at each prefix's end and after each token, and the
        prefixes' keys and values.
        """
        count, length, shared = len(features.grids), len(self._prompt_ids), self._shared
        own = torch.arange(shared, length, device=self.device).repeat(count)
        places = torch.cat([torch.arange(shared, device=self.device), own])  # in the prompt
        embeddings = self._embed(torch.cat([self._prompt_ids[places], self._model_ids(tokens)]))
        is_image = F.pad(self._is_image[places], (0, len(tokens)))
        grids = features.grids.flatten(0, 1).to(embeddings.dtype)
        embeddings[is_image], *deepstack = grids.split(embeddings.shape[1], dim=1)
        positions = self._prompt_positions[..., places]
        offsets = offsets.expand(*positions.shape[:-1], -1)
        positions = torch.cat([positions, self._first_caption_position + offsets], dim=-1)
        ends = shared - 1 + (length - shared) * torch.arange(1, count + 1, device=self.device)
        rows = torch.cat([ends, torch.arange(len(places), len(embeddings), device=self.device)])
        attention = PackedAttention(count, shared, length, tree)
        extras = (is_image, deepstack) if deepstack else None
        return self._run(embeddings, positions, attention, rows, extras), attention.prefix

    def _run(
        self,
        embeddings: Tensor,
        positions: Tensor,
        attention: Attention,
        rows: Tensor | None = None,
        deepstack: tuple[Tensor, list[Tensor]] | None = None,
    ) -> Tensor:
        """The hidden states of a sequence [N, H], or only those of its `rows`.

        `deepstack` marks the image tokens, and holds what the first layers of Qwen3-VL add.
        """
        padded, extras = round_rows(embeddings), dict[str, Any]()
        padding = 0, len(padded) - len(embeddings)
        if deepstack:
            extras["visual_pos_masks"] = F.pad(deepstack[0], padding)[None]
            extras["deepstack_visual_embeds"] = deepstack[1]
        needed_rows.set(rows)
        hidden = self.language_model(
            inputs_embeds=padded[None],
            position_ids=F.pad(positions, padding),
            use_cache=False,
            shared_prefix_attention=attention,
            longest_sequence=len(self._prompt_ids) + self.max_length,
            **extras,
        ).last_hidden_state[0]
        return hidden[: len(embeddings)] if rows is None else hidden.index_select(0, rows)

    def _logits(self, hidden: Tensor) -> Tensor:
        """In float32 and by the model's ids. Further rows may follow those of `hidden`."""
        return linear(round_rows(hidden), self.head.weight, self._banned).float().contiguous()

    def _next_token_logits(self, hidden: Tensor) -> Tensor:
        logits, end = self._logits(hidden)[: len(hidden)], self.tokenizer.model_end_id
        logits[:, [END, end]] = logits[:, [end, END]]
        padding = -logits.shape[1] % BLOCK
        return F.pad(logits, (0, padding), value=-torch.inf) if padding else logits

    def _embed(self, model_ids: Tensor) -> Tensor:
        return self.language_model.get_input_embeddings()(model_ids)

    def _model_ids(self, tokens: Tensor) -> Tensor:
        end = self.tokenizer.model_end_id
        return torch.where(tokens == END, end, tokens.masked_fill(tokens == end, END))
