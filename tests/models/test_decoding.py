import pytest
import torch

from rlcap.data.vocabulary import END, UNKNOWN
from rlcap.models.decoding import beam_search
from tests.small import (
    LENGTH,
    WORDS,
    every_caption,
    plain_logits,
    random_features,
    small_generator,
    unpadded,
)


@torch.no_grad()
def plain_beam_search(generator, features, image, beam):
    live, finished = [(0.0, ())], []
    for position in range(LENGTH):
        allowed = [t for t in range(WORDS) if t != UNKNOWN and (position or t != END)]
        extensions = []
        for score, prefix in live:
            logprobs = plain_logits(generator, features, image, prefix)[allowed].log_softmax(dim=0)
            for token, logprob in zip(allowed, logprobs.tolist(), strict=True):
                extensions.append((score + logprob, (*prefix, token)))
        kept = sorted(extensions, reverse=True)[:beam]
        finished += [each for each in kept if each[1][-1] == END]
        live = [each for each in kept if each[1][-1] != END]
    return max(finished or live)[1]


@pytest.mark.parametrize("beam", [1, 2, 3, 7])
@pytest.mark.parametrize("seed", range(4))
def test_it_matches_a_search_of_one_image_at_a_time(beam, seed):
    generator, features = small_generator(seed), random_features(8, seed)
    found = [unpadded(row) for row in beam_search(generator, features, beam)]
    assert found == [plain_beam_search(generator, features, image, beam) for image in range(8)]


def test_a_wide_beam_finds_the_likeliest_caption():
    generator, features = small_generator(), random_features(5)
    for image, row in enumerate(beam_search(generator, features, 100)):
        chances = every_caption(generator, features, image)
        ended = [caption for caption in chances if caption[-1] == END and len(caption) > 1]
        assert unpadded(row) == max(ended, key=chances.get)


@pytest.mark.parametrize("beam", [1, 3])
def test_it_returns_a_caption_when_no_beam_finishes(beam):
    generator, features = small_generator(), random_features(5)
    generator.word_bias.data[END] = -1000
    captions = beam_search(generator, features, beam)
    assert (captions != END).all()
    assert unpadded(captions[4]) == plain_beam_search(generator, features, 4, beam)


@pytest.mark.parametrize("beam", [1, 3, 50])
@pytest.mark.parametrize("favourite", [UNKNOWN, END])
def test_it_writes_no_unknown_token_and_no_empty_caption(beam, favourite):
    generator = small_generator()
    generator.word_bias.data[favourite] = 1000
    captions = beam_search(generator, random_features(5), beam)
    assert (captions != UNKNOWN).all()
    assert (captions[:, 0] != END).all()
