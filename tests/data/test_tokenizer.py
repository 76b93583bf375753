import json
import random
import shutil
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcap.data.tokenizer import MAX_CHARACTERS, detokenize, tokenize
from rlcap.data.treebank import treebank_tokens
from rlcap.metrics.official import java_tokenize
from rlcap.runtime.errors import UserError

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not on PATH")

QUIRKS = {
    "A man can't, won't and cannot.": "a man ca n't wo n't and can not",
    "Main St. at 3:30 p.m., by the U.S. flag": "main st. at 3:30 p.m. by the u.s. flag",
    "a dog (brown) [big] {wet}": "a dog -lrb- brown -rrb- -lsb- big -rsb- -lcb- wet -rcb-",
    "The dogs' bowls and the cat\u2019s “toy”": "the dogs bowls and the cat 's toy",
    "A B&W and a b&w photo": "a b&w and a b & w photo",
    "black/white t-shirt -- $5.50, 20% off!!": "black/white t-shirt $ 5.50 20 % off !!",
    "ten o'clock, rock 'n' roll, the '90s": "ten o'clock rock 'n' roll the '90s",
    "a 1 1/2 inch nail": "a 1\xa01/2 inch nail",
    "No. 5 says no. Car wash. Seattle, Wash.": "no. 5 says no car wash seattle wash.",
    "A. clear vase with a P. The end": "a. clear vase with a p the end",
    "a man with a.": "a man with a.",
    "A man with a.": "a man with a",
    "a table.A chair...and a <unk>": "a table.a chair and a <unk>",
    "two\nlines\r\nand\u2028more": "two lines and more",
    "Un café à Zürich 🐱": "un café à zürich",
    "Кошка на столе. हिन्दी में": "кошка на столе हिन्दी में",
    " ... ": "",
}
WORDS = """a A I x o O d l n t s y dog Dog DOG can cannot gonna is twas do wo ca no No st St Mr etc
inc U.S a.m T.V The It P 1 2 12 555 1990 4567 90s 1st 1/2 3.5 com www jpg café 猫 AT T re ve ll em
til clock all ma am n't 's 'S 're anti vs Jan wash Wash &amp; &quot; &apos;"""
MARKS = [*"....,,,''''---/\"()[]{}!?:;&$#%@*+=_<>`~^|\\\u2019\u2018“”—…½°£²\t", ". ", "...", "--"]
PIECES = (WORDS.split(), MARKS + [" "] * 25)


def spaced(captions):
    return [" ".join(tokens) for tokens in tokenize(captions)]


def mangled_captions(count):
    rng = random.Random(0)
    return [
        "".join(rng.choice(PIECES[(number + place) % 2]) for place in range(rng.randint(1, 8)))
        for number in range(count)
    ]


@pytest.fixture(scope="module")
def real_captions(shared_data):
    captions = []
    for path in sorted(shared_data.glob("scoring/*_*.json")):
        value = json.loads(path.read_bytes())
        entries = value["annotations"] if isinstance(value, dict) else value
        captions += [entry["caption"] for entry in entries]
    flickr = shared_data / "flickr8k/Flickr8k_text/Flickr8k.token.txt"
    return captions + [line.split("\t")[1] for line in flickr.read_text("utf-8").splitlines()]


@pytest.mark.parametrize(("caption", "tokens"), QUIRKS.items())
def test_quirks(caption, tokens):
    assert spaced([caption]) == [tokens]


@needs_java
def test_mangled_captions_get_the_java_tokenizers_tokens():
    captions = [*QUIRKS, *mangled_captions(10_000)]
    # Java reads on into the next line, so each caption gets the neighbour that rlcap assumes.
    lines = [line for text in captions for line in (text, "a dog" if text.islower() else "A dog")]
    assert spaced(captions) == java_tokenize(lines)[::2]


@needs_java
def test_real_captions_get_the_java_tokenizers_tokens(real_captions):
    pairs = zip(spaced(real_captions), java_tokenize(real_captions), strict=True)
    different = [pair for pair in pairs if pair[0] != pair[1]]
    print(f"{len(different)} of {len(real_captions)} captions differ: {different}")
    assert len(different) <= len(real_captions) / 10_000


@given(st.text(max_size=30))
def test_any_text_gives_the_same_tokens_word_by_word_as_in_one_piece(text):
    (tokens,) = tokenize([text])
    assert tokens == treebank_tokens(unicodedata.normalize("NFC", text))
    assert " ".join(tokens).split(" ") == (tokens or [""])


def test_marks_and_letters_that_java_drops_survive():
    assert tokenize(["ಕನ್ನಡ ಬೆಕ್ಕು 𠮷"]) == [["ಕನ್ನಡ", "ಬೆಕ್ಕು", "𠮷"]]


def test_an_accent_typed_apart_gives_the_same_word():
    assert tokenize(["cafe\u0301"]) == [["café"]]


def test_characters_keep_their_marks_and_lose_punctuation():
    tokens = tokenize(["2只猫。在 TV", "นั่ง"], "character")
    assert tokens == [["2", "只", "猫", "在", "t", "v"], ["นั่", "ง"]]
    assert detokenize(tokens[0], "character") == "2只猫在tv"


@pytest.mark.parametrize(
    "caption",
    [
        "a man can't see the dog's ball (red) and they're gonna go",
        "a B&W photo of a $5 bill at 20% on a 1 1/2 inch [nail]",
        "it shouldn't've been on main st. at 3:30 :)",
        "",
    ],
)
def test_detokenize_writes_captions_as_people_do(caption):
    assert detokenize(tokenize([caption])[0]) == caption


@given(
    st.lists(st.sampled_from(["a", "man", "ca", "n't", "'s", "-lrb-", "-rrb-", "st.", "5", "$"]))
)
def test_whatever_a_generator_emits_survives_detokenizing(tokens):
    assert tokenize([detokenize(tokens)]) == [tokens]


def test_real_captions_survive_detokenizing(real_captions):
    tokens = tokenize(real_captions)
    again = tokenize([detokenize(caption) for caption in tokens])
    assert sum(a != b for a, b in zip(tokens, again, strict=True)) <= len(tokens) / 10_000


def test_an_overlong_caption_and_an_unknown_unit_are_refused():
    assert tokenize(["a" * MAX_CHARACTERS]) == [["a" * MAX_CHARACTERS]]
    with pytest.raises(UserError, match="5,001 characters"):
        tokenize(["a" * (MAX_CHARACTERS + 1)])
    with pytest.raises(UserError, match="no unit 'letter'"):
        tokenize(["a cat"], "letter")
