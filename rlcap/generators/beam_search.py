"""Beam search. A beam of one is greedy decoding."""

from collections.abc import Callable

import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.generators.interface import Generator, Step
from rlcap.generators.sampling import LogitsProcessor
from rlcap.generators.softmax import top_tokens

_SPARE = 12  # with a `penalty`, this many times the beam is tried at each step


@torch.no_grad()
def beam_search(
    generator: Generator,
    prefilled: Step,
    beam: int,
    processor: LogitsProcessor,
    keep: int = 1,
    bonus: float = 0,
    max_length: int | None = None,
    penalty: Callable[[Tensor], Tensor] | None = None,
    diversity: float = 0,
) -> tuple[Tensor, Tensor]:
    """The `keep` best captions of each image [B, keep, T] and their scores [B, keep], best first.

    A score is the sum of the processed log-probabilities, plus `bonus` for each token. Each step
    keeps an image's `beam` best hypotheses. A hypothesis leaves the beam when it ends, or when it
    scores below `keep` finished captions. If fewer than `keep` captions finish, the rest of the
    result holds the best unfinished one, with a score of -inf.

    `penalty` gives hypotheses [R, t] a handicap [R] in the contest for the beam, which does not
    stay in their scores. An infinite one stops a hypothesis. If all of an image's are stopped, the
    result holds empty captions in place of an unfinished one. `diversity` adds to the handicap for
    each better hypothesis with the same last token.
    """
    (logits, cache), length = prefilled, max_length or generator.max_length
    count, device, fixed = len(logits), logits.device, generator.fixed_shapes
    best = torch.full((count, keep, length), END, device=device)
    best_scores = torch.full((count, keep), -torch.inf, device=device)
    images = torch.arange(count, device=device)[:, None]
    all_slots = torch.arange(count * beam, device=device)
    tried = _SPARE * beam if penalty else beam

    # G's batch has a row for each live hypothesis. Its slot is `image * beam + rank`.
    slots, scores = images[:, 0] * beam, torch.zeros(count, device=device)
    captions = best[:, 0].clone()
    for position in range(length):
        log_probs = processor(logits.log_softmax(dim=1), captions[:, :position])
        log_probs, tokens = top_tokens(log_probs, tried)
        tokens.clamp_(max=len(generator.tokenizer) - 1)  # padding ties with banned tokens at -inf

        width = tokens.shape[1]
        candidates = scores.new_full((count * beam, width), -torch.inf)
        candidates[slots] = (scores + bonus)[:, None] + log_probs
        top_scores, top = candidates.view(count, -1).topk(tried)  # [B, tried]
        # An empty slot can win only with -inf. At first it must still point at its own image.
        row_of_slot = torch.zeros_like(all_slots) if position else all_slots // beam
        row_of_slot[slots] = torch.arange(len(slots), device=device)
        parents = row_of_slot[images * beam + top // width]
        chosen = tokens[parents, top % width]
        extended = captions[parents]
        extended[:, :, position] = chosen
        if penalty:
            repeats = (chosen[:, :, None] == chosen[:, None, :]).tril(-1).sum(dim=2)
            priorities, real = top_scores - diversity * repeats, top_scores.isfinite()
            priorities[real] -= penalty(extended[real][:, : position + 1])
            priorities, top = priorities.topk(beam)
            top_scores = top_scores[images, top].where(priorities.isfinite(), -torch.inf)
            parents, chosen, extended = (each[images, top] for each in (parents, chosen, extended))

        ended = chosen == END
        finished_scores = torch.cat([best_scores, top_scores.where(ended, -torch.inf)], dim=1)
        best_scores, winners = finished_scores.topk(keep)
        best = torch.cat([best, extended], dim=1)[images, winners]

        live = (~ended & (top_scores > best_scores[:, -1:])).flatten()
        slots = all_slots if fixed else live.nonzero()[:, 0]
        asks = not fixed or generator.checks_for_the_end(position)
        if position + 1 == length or (asks and not live.any()):
            break
        scores = top_scores.flatten().where(live, -torch.inf)[slots]
        captions = extended.flatten(0, 1)[slots]
        logits, cache = generator.step(
            cache, parents.flatten()[slots], chosen.flatten()[slots], beam
        )

    unfinished = extended[:, :1].where(top_scores[:, :1, None].isfinite(), END)
    return best.where(best_scores.isfinite()[..., None], unfinished), best_scores
