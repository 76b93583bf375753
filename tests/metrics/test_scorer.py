import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rlcap.data.tokenizer import tokenize
from rlcap.metrics.official import python_scores
from rlcap.metrics.scorer import METRICS, Scorer, metrics_of
from rlcap.runtime.errors import UserError

REFERENCES = [["a cat on a mat", "the cat sleeps"], ["a dog runs"], ["two birds"], ["a red bus"]]


def captions(words, least):
    # Few words, so that long n-grams match and repeat.
    return st.lists(st.sampled_from(words), min_size=least, max_size=12).map(" ".join)


WORDS = ["a", "cat", "dog's", "1/2"]
IMAGES = st.tuples(
    captions([*WORDS, "unseen", "unheard"], least=0),
    st.lists(captions(WORDS, least=1), min_size=1, max_size=5),
)


def spaced(texts):
    return [" ".join(tokens) for tokens in tokenize(texts)]


@settings(max_examples=200)
@given(st.lists(IMAGES, min_size=1, max_size=6))
@example([("a cat a", ["a cat", "a cat a cat"]), ("cat", ["", "cat"])])
@example([("cat " * 300, ["cat " * 280, "a"]), ("a", ["a"])])
def test_every_metric_equals_pycocoevalcaps_for_the_set_and_for_each_image(images):
    candidates, references = zip(*images, strict=True)
    expected = python_scores(spaced(candidates), [spaced(group) for group in references])
    measured = Scorer(references).measure(candidates)
    for name, column in zip(METRICS, metrics_of(measured.statistics).T, strict=True):
        assert measured.summary()[name] == pytest.approx(expected[name][0], abs=1e-12)
        np.testing.assert_allclose(column, expected[name][1], atol=1e-12)


@pytest.mark.parametrize("references", [[["a cat", "..."], ["a dog"]], [["."], [""]]])
def test_an_empty_caption_scores_zero_even_against_an_empty_reference(references):
    scores = Scorer(references).score(["", "!"])
    assert [scores[name] for name in METRICS] == [0] * 6


def test_scoring_does_not_change_the_scorer():
    scorer = Scorer(REFERENCES)
    first = scorer.score(["a cat", "a dog", "birds", "a bus"])
    scorer.score(["new words", "a dog", "more new words", ""])
    assert scorer.score(["a cat", "a dog", "birds", "a bus"]) == first


def test_diversity():
    scorer = Scorer(REFERENCES, training_captions=["A cat.", "a horse"])
    scores = scorer.score(["a cat", "A cat!", "a bird with a", "a man with a hat on"])
    assert {name: scores[name] for name in scores.keys() - METRICS} == {
        "vocabulary": 7,
        "distinct": 0.75,
        "novel": 0.5,
        "mean_length": 3.5,
        "broken": 0.25,
    }
    assert "novel" not in Scorer(REFERENCES).score([""] * 4)


def test_characters_score_as_if_they_were_spaced():
    references = [["一只猫坐在红色的桌子上。"], ["一只狗在绿色的草地上跑。"]]
    results = ["一只猫在桌子上", "狗在草地上跑"]
    by_words = Scorer([[" ".join(text[:-1])] for (text,) in references])
    expected = by_words.score([" ".join(text) for text in results])
    assert Scorer(references, "character").score(results) == expected


def test_cider_over_one_image_is_zero_and_logs_a_warning(caplog):
    scores = Scorer([["a cat"]]).score(["a cat"])
    assert (scores["ROUGE_L"], scores["CIDEr"]) == (1, 0)
    assert "single image is always 0" in caplog.text


@pytest.mark.parametrize(
    ("references", "message"),
    [([], "no images"), ([["a"], []], "position 1 has no"), (REFERENCES, "2 captions for 4")],
)
def test_missing_references_or_captions_are_refused(references, message):
    with pytest.raises(UserError, match=message):
        Scorer(references).score(["a", "b"])
