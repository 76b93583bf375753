import json
import shutil
import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rlcap.data.tokenizer import MAX_CHARACTERS, detokenize, tokenize
from rlcap.data.vocabulary import SPECIAL_WORDS
from rlcap.metrics.official import java_tokenize
from rlcap.runtime.errors import UserError

# The tokens are pycocoevalcap's output for each caption.
OBSERVED = {
    "A man can't see the dog's ball.": "a man ca n't see the dog 's ball",
    "They\u2019ll say DON'T, but I'm gonna": "they 'll say do n't but i 'm gon na",
    "The girls' bikes cannot go": "the girls bikes can not go",
    "The dog 's owner does n't run .": "the dog 's owner does n't run",
    'A sign reads "Dead End".': "a sign reads dead end",
    "Main St. at 5:54pm, six o'clock": "main st. at 5:54 pm six o'clock",
    "A T.V. in the U.S.A with Mr. W. Smith": "a t.v. in the u.s.a with mr. w. smith",
    "a sink,toilet and tub/shower": "a sink toilet and tub/shower",
    "a beach--kite - black-and-white...": "a beach kite black-and-white",
    "a dog (brown) [left]": "a dog -lrb- brown -rrb- -lsb- left -rsb-",
    "a dog -LRB- brown -RRB-": "a dog -lrb- brown -rrb-",
    "B&W and b&w &amp; more": "b&w and b & w & more",
    "bus #41, $5.99, 50% of 1,000 at -5": "bus # 41 $ 5.99 50 % of 1,000 at -5",
    "a 3.5-inch 4x4 from the '90s": "a 3.5-inch 4x4 from the '90s",
    "statefarm.com on a <unk>": "statefarm.com on a <unk>",
    "Un café 🐱 wow!!": "un café wow !!",
    "लाल गेंद": "लाल गेंद",
}


def spaced(captions, unit="word"):
    return [" ".join(tokens) for tokens in tokenize(captions, unit)]


@pytest.mark.parametrize(("caption", "tokens"), OBSERVED.items())
def test_word_tokens(caption, tokens):
    assert spaced([caption]) == [tokens]


def read_real_captions(data):
    lines = (data / "flickr8k/Flickr8k_text/Flickr8k.token.txt").read_text("utf-8").splitlines()
    captions = [line.split("\t")[1] for line in lines]
    for name in ("captions_val2017", "fakecap_references"):
        entries = json.loads((data / f"scoring/{name}.json").read_bytes())["annotations"]
        captions += [entry["caption"] for entry in entries]
    for name in ("dai2017_val2017_results", "fakecap_results"):
        entries = json.loads((data / f"scoring/{name}.json").read_bytes())
        captions += [entry["caption"] for entry in entries]
    return captions


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not on PATH")
def test_nearly_all_real_captions_get_pycocoevalcaps_tokens(shared_data):
    captions = read_real_captions(shared_data)
    expected = java_tokenize([*captions, *OBSERVED])  # one call, because Java is slow to start
    assert expected[len(captions) :] == list(OBSERVED.values())
    different = sum(a != b for a, b in zip(spaced(captions), expected, strict=False))
    print(f"{different} of {len(captions):,} captions get other tokens than pycocoevalcap's")
    assert different <= 10


@given(
    st.lists(st.sampled_from([*SPECIAL_WORDS, "<", ">", "END", "&lt;", "\xad", " "]) | st.text())
)
@example(["a <end> <UNKNOWN> &lt;end&gt; <e\xadnd> <un\N{KELVIN SIGN}nown>"])
def test_any_text_gives_tokens_without_spaces_or_special_names(pieces):
    for unit in ("word", "character"):
        (tokens,) = tokenize(["".join(pieces)], unit)
        assert " ".join(tokens).split() == tokens
        assert not set(tokens) & set(SPECIAL_WORDS)


@pytest.mark.parametrize("piece", ["a.", "A&", "1,", "a-", "a'", "<a", "&", "\u0301\u0316"])
def test_time_is_linear_in_the_length_of_a_word(piece):
    def seconds(length, count):
        captions = [f"{piece * (length // len(piece))}é{number}" for number in range(count)]
        start = time.process_time()
        tokenize(captions)
        return time.process_time() - start

    assert seconds(4900, 2) < 5 * seconds(98, 100) + 0.02


def test_a_decomposed_accent_gives_the_same_word():
    assert tokenize(["cafe\u0301"]) == [["café"]]


def test_characters_keep_their_marks_and_lose_punctuation():
    assert spaced(["一只猫。 A1½", "ที่นี่!"], "character") == ["一 只 猫 a 1", "ที่ นี่"]
    assert detokenize(["一", "只", "猫"], "character") == "一只猫"


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("", ""),
        ("a man ca n't see the dog 's ball", "a man can't see the dog's ball"),
        ("a dog -lrb- brown -rrb- -lsb- left -rsb-", "a dog (brown) [left]"),
        ("bus # 41 for $ 5 at 50 % off", "bus #41 for $5 at 50% off"),
        ("a b&w photo of b & w", "a B&W photo of b & w"),
        ("gon na say we can not", "gonna say we can not"),
        ("a <unknown> 's hat", "a <unknown>'s hat"),
        # Tokens that only stored vocabularies hold.
        ("22\xa03/4 st.", "22 3/4 st."),
        ("y' all :-rrb- us$ 5", "y'all :) US$ 5"),
    ],
)
def test_detokenize(tokens, text):
    assert detokenize(tokens.split(" ")) == text


def test_an_overlong_caption_and_an_unknown_unit_are_refused():
    with pytest.raises(UserError, match="5,001 characters"):
        tokenize(["a cat", "a" * (MAX_CHARACTERS + 1)])
    with pytest.raises(UserError, match="no unit 'letter'"):
        tokenize(["a cat"], "letter")
