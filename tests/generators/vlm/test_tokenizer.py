from unicodedata import normalize

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from rlcap.data.vocabulary import END
from rlcap.generators.vlm.architecture import DEFAULT_PROMPT
from rlcap.generators.vlm.tokenizer import load_tokenizer
from rlcap.models.vlm.inputs import load_inputs


@given(st.text())
@example("Zwei Äpfel für 3,50 €. Très bien! 一只狗 🐕")
@example("<image> and <end_of_utterance>, <s>\nsecond line")
def test_any_text_comes_back_as_typed_and_holds_no_special_token(tiny_vlm, text):
    tokenizer = load_tokenizer(tiny_vlm())
    [ids] = tokenizer.encode([text])
    assert not {END, *tokenizer.swap_end_id(tokenizer.banned_model_ids)} & set(ids)
    assert tokenizer.decode([[*ids, END, 7]]) == [normalize("NFC", text).strip()]


def test_an_accent_stored_apart_from_its_letter_gives_the_same_tokens(tiny_vlm):
    composed, apart = load_tokenizer(tiny_vlm()).encode(["Caf\u00e9", "Cafe\u0301"])
    assert composed == apart


@pytest.mark.parametrize("family", ["idefics3", "llava", "qwen2_vl"])
def test_a_caption_gets_the_tokens_that_it_has_in_the_models_own_chat(tiny_vlm, family):
    inputs, tokenizer = load_inputs(tiny_vlm(family)), load_tokenizer(tiny_vlm(family))
    caption = "A big red starfish , above."
    prompt, whole = (
        inputs.processor.tokenizer.encode(inputs.chat(DEFAULT_PROMPT, each))
        for each in (None, caption)
    )
    [ids] = tokenizer.encode([caption])
    assert whole[len(prompt) :][: len(ids) + 1] == tokenizer.swap_end_id([*ids, END])
    assert tokenizer.decode([ids]) == [caption]
    starts = tokenizer.word_starts("word")
    assert sum(starts[token] for token in ids[1:]) in (4, 5)  # the comma's space may be a token
