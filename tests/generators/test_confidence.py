import numpy as np
import pytest
import torch

from rlcap.data.vocabulary import END
from rlcap.generators.confidence import PRIOR, ConfidenceFit, fit_confidence
from rlcap.generators.decoding import Decoder
from rlcap.generators.options import DecodingOptions
from rlcap.models.features import StoredFeatures
from tests.small import (
    LENGTH,
    VOCABULARY,
    every_caption,
    padded,
    random_features,
    small_discriminator,
    small_generator,
)

METHODS = pytest.mark.parametrize("method", ["beam", "sample", "consensus"])


def photos(count, seed):
    """Signals, and vectors that vary around one direction."""
    rng = np.random.default_rng(seed)
    signals = rng.normal([0.6, 0.3, 3], [0.1, 0.1, 1], (count, 3))
    return signals, rng.normal(1, 0.3, (count, 32)).astype(np.float16)


TRAINING = photos(200, 0)[1]


def rate(fit, signals, vectors):
    return fit(signals[:, None], vectors)[:, 0]


def test_the_fit_finds_the_useful_signal_and_estimates_the_rank():
    (signals, vectors), (new, new_vectors) = photos(2000, 1), photos(300, 2)
    fit = fit_confidence(signals, np.exp(signals[:, 2]), vectors, TRAINING)
    ranks = (signals[:, 2] < new[:, 2:]).mean(axis=1)
    assert np.abs(rate(fit, new, new_vectors) - ranks).mean() < 0.1
    assert np.abs(rate(PRIOR, new, new_vectors) - ranks).mean() > 0.2


@pytest.mark.parametrize("count", [1, 2, 30, 500])
@pytest.mark.parametrize(
    "case", ["reversed", "equal scores", "equal signals", "no D", "no caption"]
)
def test_a_poor_validation_set_still_gives_a_usable_fit(count, case):
    (signals, vectors), (new, new_vectors) = photos(count, 1), photos(100, 2)
    scores = np.ones(count) if case == "equal scores" else -signals[:, 0]
    if case == "equal signals":
        signals[:] = signals[0]
    signals[:, {"no D": 2, "no caption": slice(None)}.get(case, slice(0))] = np.nan
    fit = ConfidenceFit.from_bytes(fit_confidence(signals, scores, vectors, TRAINING).to_bytes())
    usual = rate(fit, new, new_vectors)
    assert 0.1 < np.median(usual) < 0.9
    for better in ([0.05, 0, 0], [0, 0.05, 0]):
        assert (rate(fit, new + better, new_vectors) > usual).all()
    # However sure G is of them.
    strange = np.vstack([np.zeros(32), np.random.default_rng(3).normal(size=(5, 32))])
    assert rate(fit, np.tile([1.0, 1, 9], (6, 1)), strange).max() < 0.05


@pytest.mark.parametrize("count", [1, 12, 200])
def test_the_fit_does_not_hold_the_training_photos(count):
    signals, vectors = photos(5, 1)
    fit = fit_confidence(signals, signals[:, 0], vectors, TRAINING[:count])
    assert len(fit.to_bytes()) < 600 + TRAINING[:count].nbytes / 4


@pytest.mark.usefixtures("layout")
@METHODS
@pytest.mark.parametrize("ban", [[], ["dog"]])
def test_signals_match_the_plain_networks(method, ban):
    generator, discriminator = small_generator(), small_discriminator()
    features, options = random_features(5), DecodingOptions(method, length_bonus=0.7, ban=ban)
    stored = StoredFeatures(*(part.numpy() for part in features), torch.device("cpu"))
    decoder, rows = Decoder(generator, discriminator, VOCABULARY, options), np.arange(5)
    texts, signals = decoder.signals_stored(stored, rows)
    assert texts == decoder.caption_stored(stored, rows)
    discriminator.wording.weight.data.zero_(), discriminator.wording.bias.data.zero_()
    for image, words in enumerate(VOCABULARY.encode(texts)):
        caption = (*words, END)[:LENGTH]
        probability = every_caption(generator, features, image)[caption] ** (1 / len(caption))
        match = discriminator(padded(caption), features.vectors)[0, image].item()
        assert signals[image, [0, 2]] == pytest.approx([probability, match], abs=1e-4)


def test_a_confidence_depends_only_on_the_photo_and_the_caption():
    generator, features, seen = small_generator(), random_features(6), []
    signals, vectors = photos(50, 1)[0], random_features(50, 1).vectors.numpy()
    fit = fit_confidence(signals, signals[:, 2], vectors, vectors)
    for method in ("beam", "sample", "consensus"):
        options = DecodingOptions(method, count=10, max_length=3)
        decoder = Decoder(generator, small_discriminator(), VOCABULARY, options)
        alone = decoder.describe(features.take(torch.tensor([4])), 4, fit)[0]
        seen.append(dict(decoder.describe(features, 0, fit)[4]))
        assert dict(alone) == pytest.approx(seen[-1], abs=1e-5)
    for other in seen[1:]:
        assert (shared := other.keys() & seen[0].keys())
        assert [other[k] for k in shared] == pytest.approx([seen[0][k] for k in shared], abs=1e-5)


def test_plain_captioning_draws_no_samples(monkeypatch):
    monkeypatch.delattr("rlcap.generators.writer.generate")
    decoder = Decoder(small_generator(), small_discriminator(), VOCABULARY, DecodingOptions())
    assert len(decoder.caption(random_features(2))) == 2
