"""G: an LSTM that writes a caption for an image."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.vocabulary import END, UNKNOWN
from rlcap.generators.lstm.attention import GridAttention
from rlcap.generators.lstm.recurrence import run_lstm, step_lstm
from rlcap.generators.softmax import gather_log_probs, pad_to_blocks
from rlcap.models.features import Features
from rlcap.models.layers import Dropout, FeatureProjection, pad_rows
from rlcap.models.prefix_tree import prefix_tree
from rlcap.models.tokens import token_mask
from rlcap.runtime.devices import has_fixed_shapes
from rlcap.runtime.rng import fold_in


class Context(NamedTuple):
    """What G works out once for each image before it writes."""

    gates: Tensor  # [B, 4H] the image's share of the first layer's gates
    state: Tensor  # [L, 2, B, H] the hidden and cell states before any token
    memory: Tensor | None  # the grid's keys and values [2, B, heads, N, E / heads]
    output: tuple[Tensor, Tensor]  # the policy's last layer, the same for all images
    word_gates: Tensor | None = None  # [V, 4H] each word's share of the first layer's gates

    def take(self, images: Tensor) -> "Context":
        memory = None if self.memory is None else self.memory.index_select(1, images)
        state = self.state.index_select(2, images)
        return self._replace(gates=self.gates[images], state=state, memory=memory)


class Generator(nn.Module):
    """The image's vector gives the LSTM its first state and is added to every input.

    Attention is queried by the LSTM's output and never fed back, so that in teacher forcing all but
    the recurrence runs on every position at once.
    """

    def __init__(
        self,
        vocabulary_size: int,
        vector_size: int,
        grid_shape: tuple[int, int],
        *,
        max_length: int,
        embedding: int,
        hidden: int,
        layers: int,
        dropout: float,
        attention_heads: int,
    ) -> None:
        super().__init__()
        self.max_length = max_length
        self.dropout = Dropout(dropout)
        self.image = FeatureProjection(vector_size, embedding, dropout)
        self.start = nn.Linear(embedding, 2 * layers * hidden)
        self.embedding = nn.Embedding(vocabulary_size, embedding)
        self.lstm = nn.LSTM(embedding, hidden, layers)  # only its weights are used
        self.attention = None
        if attention_heads:
            self.attention = GridAttention(grid_shape, hidden, embedding, attention_heads, dropout)
        self.readout = nn.Linear(hidden, embedding)
        self.word_bias = nn.Parameter(torch.zeros(vocabulary_size))
        # The embedding is also the output layer: it is stored at that scale and enlarged as input.
        nn.init.normal_(self.embedding.weight, std=embedding**-0.5)
        self._input_scale = embedding**0.5 / 2

    @torch.no_grad()
    def inherit(self, parent: "Generator") -> None:
        """Copies the weights of a G whose vocabulary is the start of this one's."""
        self.word_bias.fill_(parent.word_bias.min())  # new words start out as the rarest
        own = self.state_dict()
        for name, weights in parent.state_dict().items():
            own[name][: len(weights)] = weights

    def forward(
        self, features: Features, captions: Tensor, keys: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Teacher forcing: each token's log-probability [B, K, T], and zero after a caption's end.

        The first result is the likelihood of human text. The second is under the policy, which
        cannot write the unknown token. An image's captions share the work on a common beginning.
        `keys` [B] decide each image's dropout.
        """
        count, each, length = captions.shape
        rows, real = captions.flatten(0, 1), token_mask(captions)
        owners = torch.arange(len(rows), device=rows.device) // each
        tree = prefix_tree(torch.column_stack([owners, rows[:, :-1]]), real.flatten(0, 1))
        images, roots = owners[tree.rows], owners[tree.rows[tree.levels[0]]]
        previous = F.pad(rows, (1, 0), value=END)[tree.rows, tree.positions]
        places = tree.rows % each * length + tree.positions
        node_keys = None if keys is None else fold_in(keys[images], places)

        pictures, first, memory = self._look(features, keys)
        outputs = self._words(previous).to(pictures.dtype) + pictures.index_select(0, images)
        for layer, (of_input, of_hidden, *biases) in enumerate(self._layers()):
            gates = F.linear(self.dropout(outputs, node_keys, layer), of_input, torch.add(*biases))
            outputs = run_lstm(gates, first[layer].index_select(1, roots), of_hidden, tree)
        summary = self._summarise(memory, images, outputs, each * length, node_keys)
        logits = F.linear(summary, self.embedding.weight, self.word_bias)

        words = torch.stack([rows, torch.full_like(rows, UNKNOWN)])
        picked = gather_log_probs(logits, tree.nodes.expand_as(words), words)
        likelihood, unknown = picked.view(2, count, each, length)
        policy = likelihood - torch.log1p(-unknown.exp().clamp(max=0.999))
        return likelihood * real, policy * real

    def see(self, features: Features) -> Context:
        pictures, first, memory = self._look(features)
        of_input, _, *biases = self._layers()[0]
        weight, bias = pad_to_blocks(self.embedding.weight, self.word_bias)
        bias[UNKNOWN : UNKNOWN + 1].fill_(-torch.inf)  # G may expect a rare word, but not write one
        gates = F.linear(pictures, of_input, torch.add(*biases))
        return Context(gates, first, memory, (weight, bias))

    def tabulate(self, context: Context) -> Context:
        """For steps that will read many more tokens than there are words."""
        words = self._input_scale * self.embedding.weight
        return context._replace(word_gates=F.linear(words, self._layers()[0][0]))

    @torch.no_grad()
    def step(
        self, context: Context, images: Tensor, tokens: Tensor, state: Tensor, most: int
    ) -> tuple[Tensor, Tensor]:
        """Reads one token a row. Returns the policy's logits [R, V] for the next, and the state.

        `images` [R] gives each row's place in `context`, and no image has over `most` rows. The
        logits go on past the vocabulary with -inf, to a round size.
        """
        new_state = torch.empty_like(state)
        for layer, (of_input, of_hidden, *biases) in enumerate(self._layers()):
            if layer:
                gates = F.linear(pad_rows(new_state[layer - 1, 0]), of_input, torch.add(*biases))
            else:
                gates = self._word_gates(context, tokens, of_input)
                gates += context.gates.index_select(0, images)
            step_lstm(gates[: len(images)], state[layer], of_hidden, new_state[layer])
        summary = self._summarise(context.memory, images, new_state[-1, 0], most)
        return F.linear(summary, *context.output)[: len(images)], new_state

    def _layers(self) -> Any:
        """Each one's weights for its input and for its hidden state, and its two biases."""
        return self.lstm.all_weights

    def _look(
        self, features: Features, keys: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        pictures = torch.tanh(self.image(features.vectors, keys))
        first = torch.tanh(self.start(pictures)).unflatten(1, (2, self.lstm.num_layers, -1))
        memory = self.attention.remember(features.grids, keys) if self.attention else None
        return pictures, first.permute(2, 1, 0, 3), memory

    def _words(self, tokens: Tensor) -> Tensor:
        return self._input_scale * self.embedding.weight.index_select(0, tokens)

    def _word_gates(self, context: Context, tokens: Tensor, weight: Tensor) -> Tensor:
        if context.word_gates is not None:
            return context.word_gates.index_select(0, tokens)
        if has_fixed_shapes(tokens.device):
            return F.linear(self._words(tokens), weight)
        words, places = tokens.unique(return_inverse=True)  # most rows read one of a few words
        return F.linear(pad_rows(self._words(words)), weight).index_select(0, places)

    def _summarise(
        self,
        memory: Tensor | None,
        images: Tensor,
        outputs: Tensor,
        most: int,
        keys: Tensor | None = None,
    ) -> Tensor:
        """What the output layer reads, with a round number of rows."""
        summary = self.readout(pad_rows(self.dropout(outputs, keys, "readout")))
        if self.attention:
            summary = summary + pad_rows(self.attention(memory, images, outputs, most))
        return summary
