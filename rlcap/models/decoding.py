"""Beam search. A beam of one is greedy decoding."""

import numpy as np
import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.models.features import Features, StoredFeatures
from rlcap.models.generator import Generator

_MOST_HYPOTHESES = 1536


@torch.no_grad()
def beam_search(generator: Generator, features: Features, beam: int) -> Tensor:
    """The likeliest caption found for each image [B, T]. It has at least one word.

    Each step keeps an image's `beam` best extensions. Those that end leave the beam, and so does
    one that can no longer beat the best finished caption. A caption cut by the length limit is
    returned only if none has ended.
    """
    context = generator.see(features)
    count, device = len(context.images), context.images.device
    best = torch.full((count, generator.max_length), END, device=device)
    best_scores = torch.full((count,), -torch.inf, device=device)

    # One row for each live hypothesis: its image, its place in that image's beam, and its past.
    images = everyone = torch.arange(count, device=device)
    slots, scores = torch.zeros_like(images), torch.zeros(count, device=device)
    captions, tokens = best.clone(), torch.full_like(images, END)
    state = generator.first_state(context, images)
    for position in range(generator.max_length):
        logits, state = generator.step(context, images, tokens, state)
        if position == 0:
            logits[:, END] = -torch.inf
        logprobs = logits.log_softmax(dim=1, dtype=torch.float32)
        logprobs, words = logprobs.topk(min(beam, logprobs.shape[1]))  # [R, width]

        width = words.shape[1]
        candidates = scores.new_full((count, beam, width), -torch.inf)
        candidates[images, slots] = scores[:, None] + logprobs
        top_scores, top = candidates.flatten(1).topk(beam)  # [B, beam]
        row_of = images.new_zeros(count, beam)
        row_of[images, slots] = torch.arange(len(images), device=device)
        parents = row_of.gather(1, top // width)
        top_words = words[parents, top % width]

        ended_scores, ended = top_scores.where(top_words == END, -torch.inf).max(dim=1)
        improved = ended_scores > best_scores
        best = captions[parents[everyone, ended]].where(improved[:, None], best)
        best_scores = torch.maximum(best_scores, ended_scores)

        images, slots = (top_scores > best_scores[:, None]).nonzero(as_tuple=True)
        if not len(images):
            return best
        rows, scores, tokens = (each[images, slots] for each in (parents, top_scores, top_words))
        state, captions = state[:, :, rows], captions[rows]
        captions[:, position] = tokens

    unended = (slots == 0) & best_scores[images].isinf()
    best[images[unended]] = captions[unended]
    return best


def caption_stored(
    generator: Generator, features: StoredFeatures, images: np.ndarray, beam: int
) -> list[list[int]]:
    """Beam search over any number of a dataset's images, a bounded number at a time."""
    batches = torch.tensor(images).split(max(1, _MOST_HYPOTHESES // beam))
    return [
        caption
        for batch in batches
        if len(batch)
        for caption in beam_search(generator, features[batch], beam).tolist()
    ]
