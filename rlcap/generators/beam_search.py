"""Beam search. A beam of one is greedy decoding."""

import torch
from torch import Tensor

from rlcap.data.vocabulary import END
from rlcap.generators.lstm.generator import Context, Generator
from rlcap.generators.sampling import LogitsProcessor
from rlcap.generators.softmax import top_tokens
from rlcap.runtime.devices import has_fixed_shapes


@torch.no_grad()
def beam_search(
    generator: Generator,
    context: Context,
    beam: int,
    reshape: LogitsProcessor,
    keep: int = 1,
    bonus: float = 0,
) -> tuple[Tensor, Tensor]:
    """The `keep` best captions found for each image [B, keep, T], and their scores, best first.

    A score is the sum of the log-probabilities as `reshape` leaves them, plus `bonus` for each
    token. Each step keeps an image's `beam` best extensions. Those that end leave the beam, and so
    does one that has fallen behind `keep` finished captions. A place that no finished caption fills
    has the score -inf, and the best caption that the length limit cut.
    """
    count, device, length = len(context.gates), context.gates.device, generator.max_length
    best = torch.full((count, keep, length), END, device=device)
    best_scores = torch.full((count, keep), -torch.inf, device=device)
    everyone = torch.arange(count, device=device)[:, None]

    # One row for each live hypothesis: its place among all images' beams, and its past.
    places, scores = everyone[:, 0] * beam, torch.zeros(count, device=device)
    captions, tokens, state = best[:, 0].clone(), torch.full_like(places, END), context.state
    for position in range(length):
        logits, state = generator.step(context, places // beam, tokens, state, beam)
        logprobs, words = top_tokens(reshape(logits.log_softmax(dim=1), position), beam)
        words.clamp_(max=len(generator.word_bias) - 1)  # padding ties with banned words at -inf

        width = words.shape[1]
        candidates = scores.new_full((count * beam, width), -torch.inf)
        candidates[places] = (scores + bonus)[:, None] + logprobs
        top_scores, top = candidates.view(count, -1).topk(beam)  # [B, beam]
        row_of = places.new_zeros(count * beam)
        row_of[places] = torch.arange(len(places), device=device)
        parents = row_of[everyone * beam + top // width]
        chosen = words[parents, top % width]
        grown = captions[parents]
        grown[:, :, position] = chosen

        ended = chosen == END
        contest = torch.cat([best_scores, top_scores.where(ended, -torch.inf)], dim=1)
        best_scores, winners = contest.topk(keep)
        best = torch.cat([best, grown], dim=1)[everyone, winners]

        live = (~ended & (top_scores > best_scores[:, -1:])).flatten()
        if has_fixed_shapes(device):
            places = torch.arange(count * beam, device=device)
        elif not len(places := live.nonzero()[:, 0]):
            break
        scores = top_scores.flatten().where(live, -torch.inf)[places]
        tokens, captions = chosen.flatten()[places], grown.flatten(0, 1)[places]
        state = state.index_select(2, parents.flatten()[places])

    return best.where(best_scores.isfinite()[..., None], grown[:, :1]), best_scores
