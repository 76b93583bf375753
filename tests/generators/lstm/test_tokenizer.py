import unicodedata

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from rlcap.data.tokenizer import tokenize
from rlcap.data.vocabulary import END, SPECIAL_WORDS, UNKNOWN, Vocabulary
from rlcap.generators.lstm.tokenizer import SpellingTokenizer, choose_tokens, split_text
from rlcap.generators.words import WordConverter
from rlcap.models.tokens import pad_captions


def trained_on(texts, min_count=1, unit="word"):
    return SpellingTokenizer(choose_tokens([split_text(t, unit) for t in texts], min_count), unit)


def words_of(texts):
    return Vocabulary([*SPECIAL_WORDS, *sorted(set().union(*tokenize(texts)))], "word")


@pytest.mark.parametrize("unit", ["word", "character"])
@given(text=st.text())
@example(text='A "T-shirt" (size M) costs €5.50, doesn\'t it? McDonald\u2019s & Co. 🐕')
@example(text="<end> red <unknown> ball <start>")
@example(text="एक कुत्ता दौड़ रहा है। 一只狗 runs。")
def test_a_training_caption_comes_back_as_typed(unit, text):
    tokenizer = trained_on([text], unit=unit)
    [ids] = tokenizer.encode([text])
    assert not {END, UNKNOWN} & set(ids)
    assert tokenizer.decode([[*ids, END, 2]]) == [
        unicodedata.normalize("NFC", " ".join(text.split()))
    ]


def test_spellings_of_a_word_count_together_and_a_rare_one_takes_the_commonest():
    tokenizer = trained_on(["A dog.", "A dog.", "A Dog; a cat", "a bird, a cat"], min_count=3)
    assert tokenizer.tokens[2:] == ["A", "a", ".", "dog"]
    ids = tokenizer.encode(["a DOG; A cat."])
    assert tokenizer.decode(ids) == ["a dog A <unknown>."]


def test_a_word_that_is_spelled_like_a_special_token_shifts_no_other():
    stored = Vocabulary([*SPECIAL_WORDS, "<start>", "<end>", "red"], "word")  # as 0.3.0 counted it
    extended = stored.extended(["<end>", "red", "<unknown>", "ball"])
    assert [extended.ids[word] for word in ("<end>", "red", "<unknown>", "ball")] == [3, 4, 5, 6]


class ThroughText:
    """The same tokenizer, for which `WordConverter` has no table."""

    def __init__(self, tokenizer):
        self.decode = tokenizer.decode


def both_ways(texts, vocabulary, length):
    tokenizer = trained_on(texts)
    captions = pad_captions(tokenizer.encode(texts), length)
    return (
        WordConverter(each, vocabulary)(captions) for each in (tokenizer, ThroughText(tokenizer))
    )


def test_the_table_of_words_gives_what_the_scoring_tokenizer_gives():
    texts = ["A dog, a Cat!", "It can't (yet) run", "...", "a dog 's toy", "a a a a a a, a a a"]
    vocabulary = words_of(texts[1:])
    table, text = both_ways(texts, vocabulary, length=8)
    assert torch.equal(table, text)
    a, dog = vocabulary.ids["a"], vocabulary.ids["dog"]
    assert table[0].tolist() == [a, dog, a, UNKNOWN, END, END, END, END]
    assert table[4].tolist() == [a] * 7 + [UNKNOWN]  # it was cut, and must not look finished


def test_the_table_agrees_with_the_scoring_tokenizer_on_real_captions(shared_data):
    lines = (shared_data / "flickr8k/Flickr8k_text/Flickr8k.token.txt").read_text().splitlines()
    texts = [line.partition("\t")[2] for line in lines[:10_000]]
    table, text = both_ways(texts, words_of(texts), length=45)
    assert (table == text).all(dim=1).float().mean() > 0.995
