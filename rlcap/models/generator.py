"""G: an LSTM that writes a caption for an image."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from rlcap.data.vocabulary import END, UNKNOWN
from rlcap.models.captions import real_positions
from rlcap.models.features import Features
from rlcap.models.layers import Dropout, FeatureProjection, pad_rows, round_size


class Context(NamedTuple):
    """What G works out once for each image."""

    images: Tensor  # [B, E]
    memory: Tensor | None  # the grid's keys and values [2, B, heads, N, E / heads]


class GridAttention(nn.Module):
    """Attention over an image's grid, for any number of queries to each image."""

    def __init__(
        self, grid_shape: tuple[int, int], hidden: int, width: int, heads: int, dropout: float
    ) -> None:
        super().__init__()
        cells, channels = grid_shape
        self.heads = heads
        self.dropout = Dropout(dropout)
        self.cell = FeatureProjection(channels, width)
        self.place = nn.Parameter(0.2 * torch.randn(cells, width))
        self.key_value = nn.Linear(width, 2 * width)
        self.query = nn.Linear(hidden, width)

    def remember(self, grids: Tensor) -> Tensor:
        cells = self.dropout(F.gelu(self.cell(grids) + self.place))
        memory = self.key_value(cells).unflatten(2, (2, self.heads, -1))
        return memory.permute(2, 0, 3, 1, 4).contiguous()

    def forward(self, memory: Tensor, images: Tensor, outputs: Tensor) -> Tensor:
        """What each of `outputs` [R, H] reads from its image's grid [R, E]. `images` is sorted.

        The queries go to their image's keys, since copying keys to every row costs more than
        the attention itself.
        """
        keys, values = memory
        slots = torch.arange(len(images), device=images.device) - torch.searchsorted(images, images)
        most = round_size(int(slots.max()) + 1)
        seats = images * most + slots
        queries = self.query(pad_rows(outputs))[: len(images)] / keys.shape[-1] ** 0.5
        grouped = queries.new_zeros(len(keys) * most, queries.shape[1]).index_copy(
            0, seats, queries
        )
        grouped = grouped.view(len(keys), most, self.heads, -1).transpose(1, 2)
        # For so few keys, a CPU runs this several times as fast as the fused kernel.
        read = (grouped @ keys.mT).softmax(dim=-1) @ values  # [B, heads, most, E / heads]
        return read.transpose(1, 2).reshape(len(keys) * most, -1).index_select(0, seats)


class Generator(nn.Module):
    """The image's vector gives the LSTM its first state and is added to every input.

    Attention is queried by the LSTM's output and never fed back, so that teacher forcing is one
    fused LSTM call. In every method, `images` [R] gives each row's image in the batch, ascending.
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
        self.lstm = nn.LSTM(embedding, hidden, layers, dropout=dropout if layers > 1 else 0)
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

    def see(self, features: Features) -> Context:
        images = torch.tanh(self.image(features.vectors))
        return Context(images, self.attention.remember(features.grids) if self.attention else None)

    def first_state(self, context: Context, images: Tensor) -> Tensor:
        """The hidden and cell states [2, L, R, H] before any token."""
        states = torch.tanh(self.start(context.images)).index_select(0, images)
        return states.unflatten(1, (2, self.lstm.num_layers, -1)).permute(1, 2, 0, 3).contiguous()

    def forward(self, features: Features, images: Tensor, captions: Tensor) -> Tensor:
        """Teacher forcing: the logits [P, V] that predict each real position of `captions`."""
        context, real = self.see(features), real_positions(captions)
        # A little padding is read as well, which makes the number of inputs a round one.
        spare = round_size(count := int(real.sum())) - count
        read = real | ((~real).flatten().cumsum(dim=0) <= spare).view_as(real)
        # Packing the cells' numbers says where each input comes from and each output belongs.
        cells = torch.arange(captions.numel(), device=captions.device).view_as(captions)
        packed = pack_padded_sequence(cells, read.sum(dim=1).cpu(), True, enforce_sorted=False)
        previous = F.pad(captions[:, :-1], (1, 0), value=END).take(packed.data)
        owners = images[packed.data // captions.shape[1]]
        inputs, state = self._inputs(context, owners, previous), self.first_state(context, images)
        if inputs.is_cuda:  # cuDNN's LSTM autocasts to float16, in which gradients would underflow
            inputs, state = inputs.float(), state.float()
        with torch.autocast("cuda", enabled=False):
            outputs = self.lstm(packed._replace(data=inputs), tuple(state))[0].data
        wanted = packed.data.argsort()[real[read]]
        return self._logits(context, owners[wanted], outputs.index_select(0, wanted))

    def step(
        self, context: Context, images: Tensor, tokens: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Reads one token a row. Returns the policy's logits [R, V] for the next, and the state."""
        outputs, state = pad_rows(self._inputs(context, images, tokens)), pad_rows(state)
        new_state = torch.empty_like(state)
        for layer, weights in enumerate(self.lstm.all_weights):
            outputs, cell = torch.lstm_cell(outputs, tuple(state[:, layer]), *weights)
            new_state[0, layer], new_state[1, layer] = outputs, cell
        logits = self._logits(context, images, outputs[: len(images)])
        logits[:, UNKNOWN] = -torch.inf  # G may expect a rare word, but it cannot write one
        return logits, new_state[:, :, : len(images)]

    def _inputs(self, context: Context, images: Tensor, tokens: Tensor) -> Tensor:
        words = self._input_scale * self.embedding(tokens).to(context.images.dtype)
        return self.dropout(words + context.images.index_select(0, images))

    def _logits(self, context: Context, images: Tensor, outputs: Tensor) -> Tensor:
        summary = self.readout(pad_rows(self.dropout(outputs)))
        if self.attention:
            summary = summary + pad_rows(self.attention(context.memory, images, outputs))
        return F.linear(summary, self.embedding.weight, self.word_bias)[: len(images)]
