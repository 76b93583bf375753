"""Monte Carlo rollouts as SeqGAN's implementations run them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.baselines.networks import discriminate, embed_images, replay, step
from rlcap.data.vocabulary import END
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.models.discriminator import Discriminator


@torch.no_grad()
def token_values(
    generator: LSTMGenerator,
    discriminator: Discriminator,
    vectors: Tensor,
    captions: Tensor,
    completions: int,
) -> Tensor:
    """One turn for each completion and prefix length: replay, sample to the limit, ask D."""
    values, length = torch.zeros(captions.shape, device=captions.device), captions.shape[1]
    embedded, first = embed_images(generator, vectors)
    inputs = F.pad(captions, (1, 0), value=END)
    for _ in range(completions):
        for given in range(1, length + 1):
            logprobs, state = replay(generator, embedded, inputs[:, : given + 1], first)
            completed, logprobs = captions.clone(), logprobs[-1]
            for position in range(given, length):
                completed[:, position] = torch.multinomial(logprobs.exp(), 1)[:, 0]
                logprobs, state = step(generator, embedded, completed[:, position], state)
            values[:, given - 1] += discriminate(discriminator, completed)
    return values / completions
