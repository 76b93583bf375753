"""The LSTM generator."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.store import Dataset
from rlcap.data.vocabulary import END, UNKNOWN
from rlcap.generators.interface import Generator, LogProbs, Step, Tokenizer, token_texts
from rlcap.generators.lstm.attention import GridAttention
from rlcap.generators.lstm.recurrence import run_lstm, step_lstm
from rlcap.generators.lstm.word_match import WordMatch
from rlcap.generators.softmax import BLOCK, gather_at_two_temperatures, pad_to_blocks
from rlcap.models.features import Features
from rlcap.models.layers import Dropout, FeatureProjection, pad_rows
from rlcap.models.prefix_tree import prefix_tree
from rlcap.models.tokens import token_mask
from rlcap.runtime.devices import rows_at_once
from rlcap.runtime.rng import fold_in

_START = END  # the first input; the two can share an id, since the end token is never an input


class _Cache(NamedTuple):
    images: Tensor  # [R] each row's image
    state: Tensor  # [L, 2, R, H] each row's hidden and cell states
    # The rest is computed once, in `prefill`.
    image_gates: Tensor  # [B, 4H] each image's term in the first layer's gates
    memory: Tensor | None  # [2, B, heads, N, E / heads] the grids' keys and values
    bonuses: Tensor | None  # [B, V] from the word match
    output_layer: tuple[Tensor, Tensor]  # weight and bias, with the unknown token banned
    word_gates: Tensor | None  # [V, 4H] each word's term in the first layer's gates


class LSTMGenerator(Generator):
    """The image's vector sets the LSTM's first state, and is added to every input.

    The LSTM's output queries the attention, whose result is not fed back. So in teacher forcing,
    everything but the recurrence runs on all positions at once.
    """

    graphs_training = graphs_decoding = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        vector_size: int,
        grid_shape: tuple[int, int],
        *,
        max_length: int,
        embedding: int,
        hidden: int,
        layers: int,
        dropout: float,
        attention_heads: int,
        word_match: bool = False,
    ) -> None:
        super().__init__()
        self.tokenizer, self.max_length = tokenizer, max_length
        self.dropout = Dropout(dropout)
        self.image = FeatureProjection(vector_size, embedding, dropout)
        self.start = nn.Linear(embedding, 2 * layers * hidden)
        self.embedding = nn.Embedding(len(tokenizer), embedding)
        self.lstm = nn.LSTM(embedding, hidden, layers)  # only its weights are used
        self.attention = None
        if attention_heads:
            self.attention = GridAttention(grid_shape, hidden, embedding, attention_heads, dropout)
        self.readout = nn.Linear(hidden, embedding)
        self.word_bias = nn.Parameter(torch.zeros(len(tokenizer)))
        # The embedding is tied to the output layer. It is stored at the output's scale.
        nn.init.normal_(self.embedding.weight, std=embedding**-0.5)
        self._input_scale = embedding**0.5 / 2
        self.word_match = None
        if word_match:
            self.word_match = WordMatch(len(tokenizer), vector_size, embedding, hidden)

    def trainable(self) -> dict[str, nn.Parameter]:
        return dict(self.named_parameters())

    def constants(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    def rows_at_once(self) -> int:
        return rows_at_once(self.device)

    def fit_inputs(self, dataset: Dataset) -> None:
        self.image.fit(dataset.moments, "vector")
        if self.attention:
            self.attention.cell.fit(dataset.moments, "grid")
        if self.word_match:
            self.word_match.fit(dataset, token_texts(self.tokenizer))

    @torch.no_grad()
    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        """The parent's vocabulary may be shorter than this one, of which it is a prefix."""
        self.word_bias.fill_(weights["word_bias"].min())  # new words start out as the rarest
        for name, target in self.state_dict().items():
            target[: len(weights[name])] = weights[name]

    def log_probs(
        self,
        features: Features,
        captions: Tensor,
        keys: Tensor | None = None,
        temperature: float = 1,
    ) -> LogProbs:
        """An image's captions form a prefix tree of Q nodes, and each node is computed once."""
        count, per_image, length = captions.shape
        rows, mask = captions.flatten(0, 1), token_mask(captions)
        row_images = torch.arange(len(rows), device=rows.device) // per_image
        tree = prefix_tree(torch.column_stack([row_images, rows[:, :-1]]), mask.flatten(0, 1))
        images, roots = row_images[tree.rows], row_images[tree.rows[tree.levels[0]]]
        inputs = F.pad(rows, (1, 0), value=_START)[tree.rows, tree.positions]  # [Q]
        index_in_image = tree.rows % per_image * length + tree.positions
        node_keys = None if keys is None else fold_in(keys[images], index_in_image)

        embedded, first_state, memory, bonuses = self._embed_images(features, keys)
        outputs = self._embed_words(inputs).to(embedded.dtype) + embedded.index_select(0, images)
        for layer, (input_weight, hidden_weight, *biases) in enumerate(self._layers()):
            dropped = self.dropout(outputs, node_keys, layer)
            gates = F.linear(dropped, input_weight, torch.add(*biases))
            outputs = run_lstm(
                gates, first_state[layer].index_select(1, roots), hidden_weight, tree
            )
        hidden = self._final_hidden(memory, images, outputs, per_image * length, node_keys)
        logits = F.linear(hidden, *pad_to_blocks(self.embedding.weight, self.word_bias))  # [Q, V]
        self._add_bonuses(logits, bonuses, images, outputs)

        # The policy cannot write the unknown token, so the likelihood is renormalised without it.
        wanted = torch.stack([rows, torch.full_like(rows, UNKNOWN)])
        both = gather_at_two_temperatures(logits, tree.nodes.expand_as(wanted), wanted, temperature)
        (likelihood, _), (policy, unknown) = (x.view(2, count, per_image, length) for x in both)
        policy = policy - torch.log1p(-unknown.exp().clamp(max=0.999))
        return LogProbs(likelihood * mask, policy * mask)

    @torch.no_grad()
    def prefill(self, features: Features) -> Step:
        embedded, first_state, memory, bonuses = self._embed_images(features)
        input_weight, _, *biases = self._layers()[0]
        weight, bias = pad_to_blocks(self.embedding.weight, self.word_bias)
        bias[UNKNOWN : UNKNOWN + 1].fill_(-torch.inf)
        image_gates = F.linear(embedded, input_weight, torch.add(*biases))
        images = torch.arange(len(embedded), device=embedded.device)
        word_gates = self._all_word_gates() if self.fixed_shapes else None
        output_layer = weight, bias
        cache = _Cache(images, first_state, image_gates, memory, bonuses, output_layer, word_gates)
        return self.step(cache, None, torch.full_like(images, _START), rows_per_image=1)

    @torch.no_grad()
    def select(self, prefilled: Step, images: Tensor) -> Step:
        """Many more tokens than there are words will follow, so each word's gates are tabulated."""
        logits, cache = prefilled
        selected = _Cache(
            torch.arange(len(images), device=images.device),
            cache.state.index_select(2, images),
            cache.image_gates[images],
            None if cache.memory is None else cache.memory.index_select(1, images),
            None if cache.bonuses is None else cache.bonuses[images],
            cache.output_layer,
            self._all_word_gates(),
        )
        return Step(logits[images], selected)

    @torch.no_grad()
    def step(
        self, cache: _Cache, parents: Tensor | None, tokens: Tensor, rows_per_image: int
    ) -> Step:
        images, state = cache.images, cache.state
        if parents is not None:
            images, state = images[parents], state.index_select(2, parents)
        new_state = torch.empty_like(state)
        for layer, (input_weight, hidden_weight, *biases) in enumerate(self._layers()):
            if layer:
                below = pad_rows(new_state[layer - 1, 0])
                gates = F.linear(below, input_weight, torch.add(*biases))
            else:
                gates = self._word_gates(cache, tokens, input_weight)
                gates += cache.image_gates.index_select(0, images)
            step_lstm(gates[: len(images)], state[layer], hidden_weight, new_state[layer])
        hidden = self._final_hidden(cache.memory, images, new_state[-1, 0], rows_per_image)
        logits = F.linear(hidden, *cache.output_layer)
        self._add_bonuses(logits, cache.bonuses, images, new_state[-1, 0])
        return Step(logits[: len(images)], cache._replace(images=images, state=new_state))

    def _layers(self) -> Any:
        """For each layer: the input's weight, the hidden state's weight, and two biases."""
        return self.lstm.all_weights

    def _embed_images(
        self, features: Features, keys: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        """Embeddings [B, E], first states [L, 2, B, H], the attention's memory and the bonuses."""
        embedded = torch.tanh(self.image(features.vectors, keys))
        first_state = torch.tanh(self.start(embedded)).unflatten(1, (2, self.lstm.num_layers, -1))
        memory = self.attention.keys_and_values(features.grids, keys) if self.attention else None
        bonuses = None
        if self.word_match:
            word_inputs = self._input_scale * self.embedding.weight
            bonuses, summaries = self.word_match(features.vectors, word_inputs)
            embedded, bonuses = embedded + summaries, F.pad(bonuses, (0, -len(word_inputs) % BLOCK))
        return embedded, first_state.permute(2, 1, 0, 3), memory, bonuses

    def _add_bonuses(
        self, logits: Tensor, bonuses: Tensor | None, images: Tensor, outputs: Tensor
    ) -> None:
        if self.word_match and bonuses is not None:
            self.word_match.add_bonuses(logits, bonuses, images, outputs)

    def _embed_words(self, tokens: Tensor) -> Tensor:
        return self._input_scale * self.embedding.weight.index_select(0, tokens)

    def _all_word_gates(self) -> Tensor:
        return F.linear(self._input_scale * self.embedding.weight, self._layers()[0][0])

    def _word_gates(self, cache: _Cache, tokens: Tensor, weight: Tensor) -> Tensor:
        if cache.word_gates is not None:
            return cache.word_gates.index_select(0, tokens)
        distinct, inverse = tokens.unique(return_inverse=True)  # most rows read one of a few words
        return F.linear(pad_rows(self._embed_words(distinct)), weight).index_select(0, inverse)

    def _final_hidden(
        self,
        memory: Tensor | None,
        images: Tensor,
        outputs: Tensor,
        rows_per_image: int,
        keys: Tensor | None = None,
    ) -> Tensor:
        """The output layer's input, padded to a round number of rows."""
        hidden = self.readout(pad_rows(self.dropout(outputs, keys, "readout")))
        if self.attention:
            hidden = hidden + pad_rows(self.attention(memory, images, outputs, rows_per_image))
        return hidden
