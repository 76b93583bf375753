from collections import Counter

import pytest
import torch

from rlcap import UserError
from rlcap.data.vocabulary import END, UNKNOWN
from rlcap.generators.consensus import agreement
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.generators.sampling import truncate
from rlcap.models.features import Features
from tests.small import (
    LENGTH,
    VOCABULARY,
    WORDS,
    every_caption,
    padded,
    plain_policy,
    random_features,
    small_discriminator,
    small_generator,
)

METHODS = pytest.mark.parametrize("method", ["beam", "sample", "consensus"])


def decode(generator, features, discriminator=None, **options):
    """Each image's captions, turned back into ids."""
    decoder = Decoder(generator, discriminator, VOCABULARY, DecodingOptions(**options))
    found = map(VOCABULARY.encode, decoder.caption(features))
    return [[(*row, END)[:LENGTH] for row in rows] for rows in found]


@torch.no_grad()
def plain_beam_search(generator, features, image, beam):
    live, finished = [(0.0, ())], []
    for position in range(LENGTH):
        allowed = [t for t in range(WORDS) if t != UNKNOWN and (position or t != END)]
        extensions = []
        for score, prefix in live:
            logprobs = plain_policy(generator, features, image, prefix)
            extensions += [(score + logprobs[token].item(), (*prefix, token)) for token in allowed]
        kept = sorted(extensions, reverse=True)[:beam]
        finished += [each for each in kept if each[1][-1] == END]
        live = [each for each in kept if each[1][-1] != END]
    return max(finished or live)[1]


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize("beam", [1, 2, 3, 7])
@pytest.mark.parametrize("seed", range(3))
def test_beam_search_matches_a_search_of_one_image_at_a_time(beam, seed):
    generator, features = small_generator(seed), random_features(8, seed)
    expected = [[plain_beam_search(generator, features, image, beam)] for image in range(8)]
    assert decode(generator, features, beam=beam) == expected


@pytest.mark.usefixtures("layout")
@pytest.mark.parametrize(("bonus", "count"), [(0, 1), (0, 5), (-1, 5)])
def test_a_wide_beam_finds_the_likeliest_captions_in_order(bonus, count):
    generator, features = small_generator(), random_features(5)
    found = decode(generator, features, beam=100, count=count, length_bonus=bonus)
    for image, captions in enumerate(found):
        probs = every_caption(generator, features, image)
        ended = [caption for caption in probs if caption[-1] == END and len(caption) > 1]
        ended.sort(key=lambda each: -probs[each] * torch.e ** (bonus * len(each)))
        assert captions == ended[:count]


def test_a_length_bonus_lengthens_captions():
    found = (decode(small_generator(), random_features(30), length_bonus=b) for b in (-5, 2))
    plain, longer = (sum(len(own[0]) for own in each) for each in found)
    assert longer > plain + 10


@pytest.mark.parametrize("beam", [1, 3])
def test_beam_search_returns_a_caption_when_no_beam_finishes(beam):
    generator, features = small_generator(), random_features(5)
    generator.word_bias.data[END] = -1000
    assert decode(generator, features, beam=beam)[4] == [
        plain_beam_search(generator, features, 4, beam)
    ]


@METHODS
@pytest.mark.parametrize("favourite", [UNKNOWN, END])
def test_no_caption_is_empty_or_has_the_unknown_token(method, favourite):
    generator = small_generator()
    generator.word_bias.data[favourite] = 1000
    for own in decode(generator, random_features(5), method=method, count=50):
        assert 1 <= len(own) == len(set(own))
        assert all(UNKNOWN not in caption and caption[0] != END for caption in own)


@METHODS
@pytest.mark.parametrize(("fewest", "most"), [(1, 1), (2, 2), (2, 3)])
def test_lengths_stay_within_their_limits(method, fewest, most):
    limits = {"min_length": fewest, "max_length": most}
    found = decode(small_generator(), random_features(20), method=method, count=9, **limits)
    lengths = {caption.index(END) for own in found for caption in own}
    assert lengths == set(range(fewest, most + 1))


def test_first_words_follow_the_tempered_policy_and_the_seed():
    generator, one, draws = small_generator(), random_features(1), 5000
    copies = Features(*(part.expand(draws, *part.shape[1:]) for part in one))
    found = decode(generator, copies, method="sample", temperature=2)
    seen = Counter(own[0][0] for own in found)
    probs = (plain_policy(generator, one, 0, ())[2:] / 2).softmax(dim=0).tolist()
    assert [seen[word] / draws for word in (2, 3, 4)] == pytest.approx(probs, abs=0.03)
    assert found == decode(generator, copies, method="sample", temperature=2)
    assert found != decode(generator, copies, method="sample", temperature=2, seed=1)


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"),
    [
        (None, 1, [0, 1, 2, 3]),
        (2, 1, [1, 3]),
        (None, 0.75, [0, 1, 3]),
        (2, 0.5, [1]),
        (9, 0.01, [1]),
    ],
)
def test_truncation_keeps_the_likeliest_words(top_k, top_p, kept):
    logits = torch.tensor([[0.2, 0.4, 0.1, 0.3]]).log()
    left = truncate(logits, top_k, top_p)[0]
    assert left.isfinite().nonzero()[:, 0].tolist() == kept
    assert torch.equal(left[kept], logits[0, kept])


def test_agreement_is_the_mean_cosine_of_ngram_counts():
    candidates, samples = padded([2, 3], [4])[None], padded([2, 3], [2, 4, 4], [])[None]
    # Unigrams, then bigrams. The second sample is one or two words longer.
    first = 1 + 1 + 1 / (2 * 5) ** 0.5 * torch.e ** (-1 / 72)
    second = 2 / 5**0.5 * torch.e ** (-4 / 72)
    expected = torch.tensor([[first, second]]) * 10 / 4 / 3
    torch.testing.assert_close(agreement(candidates, samples), expected)


def test_consensus_is_independent_of_the_batch_and_uses_the_discriminator():
    generator, features, discriminator = (
        small_generator(),
        random_features(12),
        small_discriminator(),
    )
    together = decode(generator, features, discriminator, method="consensus", count=10)
    alone = decode(
        generator, Features(*(p[7:8] for p in features)), discriminator, method="consensus"
    )
    assert alone == [together[7][:1]]

    discriminator.wording.weight.data *= 1e5
    for image, own in enumerate(
        decode(generator, features, discriminator, method="consensus", count=10)
    ):
        assert set(own) == set(together[image])
        assert discriminator(padded(*own), features.vectors)[:, image].argmax() == 0


def test_options_imply_their_method_and_unused_or_invalid_ones_are_refused():
    own = DecodingOptions("consensus", length_bonus=0.5)
    assert own.updated(beam=None, count=2) == DecodingOptions(
        "consensus", length_bonus=0.5, count=2
    )
    assert (own.updated(beam=5).method, own.updated(top_k=5).method) == ("beam", "sample")
    for options, message in [
        ({"beam": 2, "top_p": 0.5}, "beam does nothing in sample decoding"),
        ({"method": "beam", "seed": 1}, "seed does nothing in beam decoding"),
        ({"temperature": float("nan")}, "temperature is from"),
        ({"min_length": 5, "max_length": 4}, "at least min_length"),
        ({"topk": 1}, "no option topk"),
    ]:
        with pytest.raises(UserError, match=message):
            own.updated(**options)
    with pytest.raises(UserError, match="end within 3 words"):
        Decoder(small_generator(), None, VOCABULARY, DecodingOptions(min_length=4))


def test_the_sizes_of_consensus_select_it_and_are_used(monkeypatch):
    options, shapes = DecodingOptions().updated(candidates=4, samples=9), []

    def remember(candidates, samples):
        shapes.append((candidates.shape[1], samples.shape[1]))
        return agreement(candidates, samples)

    monkeypatch.setattr("rlcap.generators.judging.agreement", remember)
    generator = small_generator()
    Decoder(generator, None, generator.tokenizer, options).caption(random_features(2))
    assert shapes == [(4, 9)]
    with pytest.raises(UserError, match="samples does nothing in beam"):
        options.updated(method="beam", samples=9)
