import unicodedata

import numpy as np
import pytest
import torch

from rlcap import UserError
from rlcap.data.vocabulary import END, SPECIAL_WORDS, Vocabulary
from rlcap.generators.decoding import Decoder
from rlcap.generators.house_rules import HouseRules
from rlcap.generators.interface import Step
from rlcap.generators.options import DecodingOptions
from rlcap.generators.softmax import BLOCK
from rlcap.models.features import StoredFeatures
from tests.small import VOCABULARY, every_caption, random_features, small_generator

METHODS = pytest.mark.parametrize("method", ["beam", "sample", "consensus"])


@pytest.mark.parametrize(
    ("phrase", "banned", "allowed"),
    [
        ("man", ["A MAN.", "man's", "man\u2019s", "man\u02bcs", "man-made"], ["woman", "manager"]),
        ("man", ["ma\u00adn", "\uff2d\uff41\uff4e", "一个man在", "man™"], ["一个woman在", "mañ"]),
        ("Image  of", ["an image\u00a0of", "image\nof"], ["images of", "image often", "image"]),
        ("t-shirt", ["a T shirt", "t\u2011shirt"], ["shirt", "wet shirt"]),
        ("dog's", ["the dog 's ball"], ["dog", "dogs"]),
        (unicodedata.normalize("NFD", "café"), ["CAFÉ", "cafe\u0301"], ["cafe", "cafés"]),
        ("straße", ["STRASSE"], ["strass"]),
        ("istanbul", ["İstanbul"], []),
        ("小猫", ["一只小猫在睡觉", "小 猫"], ["小狗和猫"]),
        ("แมว", ["มีแมวสองตัว"], ["มีหมา"]),
        ("कम", ["कम पानी"], ["कमी"]),
        ("C++", ["c++ code"], ["vitamin C"]),
        ("!", ["Wow!", "好\uff01"], ["Wow."]),
    ],
)
def test_a_ban_is_on_whole_words_in_any_spelling(phrase, banned, allowed):
    verdicts = HouseRules([phrase]).allows(banned + allowed)
    assert verdicts == [False] * len(banned) + [True] * len(allowed)


def test_the_character_unit_matches_inside_words_that_have_no_case():
    assert HouseRules(["남자", "man"]).allows(["남자가 걷는다"]) == [True]
    by_character = HouseRules(["남자", "man"], None, "character")
    assert by_character.allows(["남자가 걷는다", "woman"]) == [False, True]


def test_the_limit_counts_every_character():
    assert HouseRules(max_characters=6).allows(["A café", "A café."]) == [True, False]
    assert not HouseRules()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ban": ["dog", " \u200b"]}, "is empty"),
        ({"ban": ""}, "is empty"),
        ({"ban": [3]}, "list of phrases"),
        ({"ban": ["a"] * 10_001}, "10,000 or fewer"),
        ({"ban": ["a" * 201]}, "over 200 characters"),
        ({"max_characters": 0}, "from 5 to"),
        ({"max_characters": 10**30}, "to 100,000"),
        ({"max_characters": 7.5}, "whole number"),
        ({"max_characters": 5, "min_length": 6}, "at least min_length"),
    ],
)
def test_bad_rules_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        DecodingOptions().updated(**options)


def test_bans_add_up_and_a_limit_is_replaced():
    saved = DecodingOptions(ban=["a", "b"], max_characters=20)
    assert saved.updated(ban=(), max_characters=None) == saved
    expected = DecodingOptions(ban=("a", "b", "big dog"), max_characters=50)
    assert saved.updated(ban="big dog", max_characters=50) == expected
    assert saved.updated(ban=["b", "big dog"], max_characters=50) == expected


@pytest.mark.usefixtures("layout")
@METHODS
def test_captions_that_obey_are_kept_and_the_rest_are_written_again(method):
    generator, features = small_generator(), random_features(16)
    rules = {"ban": ["RED dog", "runs"], "max_characters": 9}
    plain = Decoder(generator, None, VOCABULARY, DecodingOptions(method)).caption(features)
    decoder = Decoder(generator, None, VOCABULARY, DecodingOptions(method, **rules))
    found, legal = decoder.caption(features), {"red", "dog", "red red", "dog red", "dog dog"}
    assert {text for own in found for text in own} <= legal
    obeyed = [image for image, (text,) in enumerate(plain) if text in legal]
    assert len(obeyed) < sum(map(len, found))
    assert all(found[image] == plain[image] for image in obeyed)
    alone = [decoder.caption(features.take(torch.tensor([i])), first=i)[0] for i in range(16)]
    assert alone == found


def test_the_search_finds_the_likeliest_caption_that_obeys(monkeypatch):
    monkeypatch.setattr("rlcap.generators.writer._NATURAL_ENDING", 1e-30)
    generator, features = small_generator(), random_features(6)
    options = DecodingOptions(beam=50, ban=["runs", "dog"], length_bonus=1)
    for image, own in enumerate(Decoder(generator, None, VOCABULARY, options).caption(features)):
        probs = every_caption(generator, features, image)
        best = max((1, 2, 3), key=lambda n: probs[(*[2] * n, END)] * np.e**n)
        assert own == [" ".join(["red"] * best)]


class Scripted:
    """A generator and tokenizer that follow weighted captions, whose pieces are split by |.

    Any other token has a little probability, and the end is certain after a full stop.
    """

    max_length, graphs_decoding, fixed_shapes, device = 12, False, False, "cpu"

    def __init__(self, script):
        rows = [text.split("|") for text in script]
        self.pieces = ["", *sorted({piece for row in rows for piece in row})]
        self.rows = [(*map(self.pieces.index, row), END) for row in rows]
        self.weights, self.tokenizer = list(script.values()), self

    def __len__(self):
        return len(self.pieces)

    def decode(self, rows):
        return ["".join(self.pieces[i] for i in row[: [*row, END].index(END)]) for row in rows]

    def word_starts(self, unit):
        return [piece.startswith(" ") for piece in self.pieces]

    def rows_at_once(self):
        return 100

    def prefill(self, features):
        return self._next([()] * len(features.vectors))

    def select(self, prefilled, images):
        return self._next([()] * len(images))

    def step(self, cache, parents, tokens, rows_per_image):
        return self._next([(*cache[p], t) for p, t in zip(parents, tokens.tolist(), strict=True)])

    def _next(self, prefixes):
        weights = np.zeros((len(prefixes), BLOCK), np.float32)
        weights[:, : len(self)] = 1e-7
        for own, prefix in zip(weights, prefixes, strict=True):
            for row, weight in zip(self.rows, self.weights, strict=True):
                if row[: len(prefix)] == prefix:
                    own[row[len(prefix)]] += weight
            if own.max() < 1e-6:  # off the script, it rambles
                own[END if self.pieces[prefix[-1]] == "." else self.pieces.index(" the")] = 1
        return Step(torch.from_numpy(weights).log(), prefixes)


SCRIPT = {
    "A| man| runs| in| the| pa|j|amas|.": 1,
    "A| m|an| runs| in| the| pa|j|amas|.": 0.1,
    "A| man| runs| in| the|.": 0.01,
    "A| man| runs| in| the| pa|j|u|.": 0.01,
    "A| wo|man| runs|.": 0.001,
}


def scripted(method, **options):
    no_words = Vocabulary(SPECIAL_WORDS, "word")
    return Decoder(Scripted(SCRIPT), None, no_words, DecodingOptions(method, **options))


@METHODS
@pytest.mark.parametrize("rules", [{"ban": "man"}, {"max_characters": 24}])
def test_a_rule_is_not_dodged_by_other_tokens_or_by_ending_early(method, rules):
    assert scripted(method, **rules).caption(random_features(1)) == [["A woman runs."]]


@METHODS
def test_a_photo_with_no_whole_caption_gets_none(method):
    decoder, features = scripted(method, max_characters=12), random_features(1)
    assert decoder.caption(features) == decoder.describe(features) == [[]]
    stored = StoredFeatures(*(part.numpy() for part in features), torch.device("cpu"))
    assert decoder.caption_stored(stored, np.arange(1)) == [""]
    assert decoder.describe_stored(stored, np.arange(1)) == ([""], [0])


def test_a_caption_that_the_token_limit_cut_does_not_count_as_short_enough():
    generator, features = small_generator(), random_features(3)
    generator.word_bias.data[END] = -1000
    decoder = Decoder(generator, None, VOCABULARY, DecodingOptions(max_characters=100))
    assert decoder.caption(features) == [[]] * 3
