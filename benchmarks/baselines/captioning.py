"""Likelihood, self-critical training and beam search as captioning toolkits run them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.baselines.cider import DictionaryCider
from benchmarks.baselines.networks import embed_images, step
from rlcap.data.vocabulary import END
from rlcap.generators.lstm.generator import LSTMGenerator
from rlcap.models.tokens import token_mask


def likelihood_loss(generator: LSTMGenerator, vectors: Tensor, captions: Tensor) -> Tensor:
    """Steps the cell up to the batch's longest caption, and keeps every word's log-probability."""
    embedded, state = embed_images(generator, vectors.repeat_interleave(captions.shape[1], dim=0))
    rows = captions.flatten(0, 1)
    mask, inputs = token_mask(rows), F.pad(rows, (1, 0), value=END)
    outputs = embedded.new_zeros(*rows.shape, len(generator.word_bias))
    for position in range(rows.shape[1]):
        if not mask[:, position].any():
            break
        outputs[:, position], state = step(generator, embedded, inputs[:, position], state, False)
    return -(outputs.gather(2, rows[..., None])[..., 0] * mask).sum() / mask.sum()


def sample(generator: LSTMGenerator, vectors: Tensor, samples: int) -> tuple[Tensor, Tensor]:
    """Captions [B * K, T] and their tokens' log-probabilities, with the graph attached."""
    embedded, state = embed_images(generator, vectors.repeat_interleave(samples, dim=0))
    captions = torch.full((len(embedded), generator.max_length), END, device=vectors.device)
    outputs = embedded.new_zeros(*captions.shape, len(generator.word_bias))
    tokens, running = captions[:, 0].clone(), torch.ones_like(captions[:, 0], dtype=torch.bool)
    for position in range(generator.max_length):
        logprobs, state = step(generator, embedded, tokens, state)
        tokens = torch.multinomial(logprobs.detach().exp(), 1)[:, 0].where(running, END)
        captions[:, position], outputs[:, position] = tokens, logprobs
        if not (running := tokens != END).any():
            break
    return captions, outputs.gather(2, captions[..., None])[..., 0]


def policy_loss(
    generator: LSTMGenerator,
    vectors: Tensor,
    images: list[int],
    cider: DictionaryCider,
    samples: int,
) -> Tensor:
    """Each sample's CIDEr-D less the mean of its image's others."""
    captions, logprobs = sample(generator, vectors, samples)
    scores = [cider(images[row // samples], own) for row, own in enumerate(captions.tolist())]
    rewards = torch.tensor(scores, device=vectors.device).view(-1, samples)
    gains = rewards - (rewards.sum(dim=1, keepdim=True) - rewards) / (samples - 1)
    mask = token_mask(captions)
    return -(logprobs * mask * gains.view(-1, 1)).sum() / mask.sum()


def update(generator: LSTMGenerator, optimizer: torch.optim.Optimizer, loss: Tensor) -> float:
    optimizer.zero_grad()
    loss.backward()
    torch.nn.utils.clip_grad_norm_(generator.parameters(), 1)
    optimizer.step()
    return loss.item()


@torch.no_grad()
def beam_search(generator: LSTMGenerator, vectors: Tensor, beam: int) -> list[list[int]]:
    """Sorts all extensions of an image's beam, to the limit, and finishes beams image by image."""
    count, device = len(vectors), vectors.device
    embedded, state = embed_images(generator, vectors.repeat_interleave(beam, dim=0))
    scores = torch.full((count, beam), -torch.inf, device=device)
    scores[:, 0] = 0
    captions = torch.full((count * beam, 1), END, device=device)
    finished: list[list[tuple[float, list[int]]]] = [[] for _ in range(count)]
    for position in range(generator.max_length):
        logprobs, state = step(generator, embedded, captions[:, -1], state)
        if position == 0:
            logprobs[:, END] = -torch.inf
        ranked = (scores.reshape(-1, 1) + logprobs).view(count, -1).sort(descending=True)
        scores, chosen, words = ranked.values[:, :beam], ranked.indices[:, :beam], logprobs.shape[1]
        rows = (torch.arange(count, device=device)[:, None] * beam + chosen // words).flatten()
        captions = torch.column_stack([captions[rows], chosen.flatten() % words])
        state = state[0][rows], state[1][rows]
        for image, own in enumerate(captions.view(count, beam, -1)):
            for slot in range(beam):
                if own[slot, -1] == END and scores[image, slot].isfinite():
                    finished[image].append((scores[image, slot].item(), own[slot, 1:].tolist()))
                    scores[image, slot] = -torch.inf
    cut = captions[::beam, 1:].tolist()
    return [max(own)[1] if own else cut[image] for image, own in enumerate(finished)]
