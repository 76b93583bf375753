"""G and D from torch's stock layers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcap.data.vocabulary import UNKNOWN
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.models.discriminator import Discriminator
from rlcap.models.tokens import token_mask

State = tuple[Tensor, Tensor]


def embed_images(generator: LSTMGenerator, vectors: Tensor) -> tuple[Tensor, State]:
    """What joins each row's inputs, and its first state."""
    embedded = generator.image(vectors).tanh()
    hidden, cell = generator.start(embedded).tanh().chunk(2, dim=1)
    return embedded, (hidden.contiguous(), cell.contiguous())


def step(
    generator: LSTMGenerator, embedded: Tensor, tokens: Tensor, state: State, policy: bool = True
) -> tuple[Tensor, State]:
    """The log-probabilities [R, V] after one more token. The policy never writes `UNKNOWN`."""
    inputs = _inputs(generator, embedded, tokens)
    state = torch.lstm_cell(inputs, state, *generator.lstm.all_weights[0])
    return _logprobs(generator, state[0], policy), state


def replay(
    generator: LSTMGenerator, embedded: Tensor, tokens: Tensor, state: State
) -> tuple[Tensor, State]:
    """The policy's log-probabilities [T, R, V] after each of `tokens` [R, T]."""
    inputs = _inputs(generator, embedded, tokens.T)
    outputs, (hidden, cell) = generator.lstm(inputs, (state[0][None], state[1][None]))
    return _logprobs(generator, outputs, policy=True), (hidden[0], cell[0])


def _inputs(generator: LSTMGenerator, embedded: Tensor, tokens: Tensor) -> Tensor:
    words = generator.embedding(tokens) * generator.embedding.embedding_dim**0.5 / 2
    return F.dropout(words + embedded, generator.dropout.p, generator.training)


def _logprobs(generator: LSTMGenerator, outputs: Tensor, policy: bool) -> Tensor:
    summary = generator.readout(F.dropout(outputs, generator.dropout.p, generator.training))
    bias = generator.word_bias
    if policy:
        bias = bias.index_fill(0, torch.tensor(UNKNOWN, device=bias.device), -torch.inf)
    return F.linear(summary, generator.embedding.weight, bias).log_softmax(dim=-1)


def discriminate(discriminator: Discriminator, captions: Tensor) -> Tensor:
    """A text-only D's probability for each caption, with a convolution for each width."""
    words, maxima = discriminator.embedding(captions).mT, []  # [R, E, T]
    mask = token_mask(captions)[:, None]
    for width, bank in zip(discriminator.widths, discriminator.filters, strict=True):
        kernel = bank.weight.view(len(bank.weight), width, -1).mT
        responses = F.conv1d(F.pad(words, (width - 1, 0)), kernel, bank.bias)
        maxima.append((responses.relu() * mask).amax(dim=2))
    pooled = torch.cat(maxima, dim=1)
    change, gate = discriminator.highway(pooled).chunk(2, dim=1)
    mixed = gate.sigmoid() * change.relu() + (1 - gate.sigmoid()) * pooled
    return discriminator.wording(mixed)[:, 0].sigmoid()
