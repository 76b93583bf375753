"""Token lists, markers, flags, unspaced scripts and limits, through `rlcap score`."""

import json

import pytest
from click.testing import CliRunner

from rlcap.cli import main
from rlcap.data.markers import strip_markers
from rlcap.metrics import inputs

RESULTS = {"1": "a dog runs", "2": "dogs playing"}
REFERENCES = {"1": ["A dog runs fast ."], "2": ["dogs playing"]}


@pytest.fixture
def run(tmp_path):
    def run(results, references, *options):
        paths = [tmp_path / "results.json", tmp_path / "references.json"]
        for path, value in zip(paths, (results, references), strict=True):
            if value is not None:
                path.write_text(json.dumps(value))
        arguments = ["score", *map(str, paths), "--json", "--resamples", "0", *options]
        return CliRunner().invoke(main, arguments)

    return run


@pytest.fixture
def scores(run):
    return lambda *arguments: json.loads(run(*arguments).stdout)


def entries(captions):
    return [{"image_id": image, "caption": caption} for image, caption in captions.items()]


@pytest.mark.parametrize("form", [dict, entries])
def test_a_list_of_tokens_is_one_caption(scores, form):
    expected = scores(RESULTS, REFERENCES)
    results = {image: caption.split() for image, caption in RESULTS.items()}
    references = {image: caption.split() for image, (caption,) in REFERENCES.items()}
    nested = {image: [tokens] for image, tokens in references.items()}
    assert scores(form(results), form(references)) == expected
    assert scores(RESULTS, form(nested)) == expected


@pytest.mark.parametrize(
    ("items", "captions"),
    [
        (["a", "hot dog", "on", "bread"], ["a hot dog on bread"]),
        (["pes", "běží", "po", "zelené", "trávě", "domů"], ["pes běží po zelené trávě domů"]),
        (["红色", "的", "球"], ["红色 的 球"]),
        (["A dog runs.", "Dog", "Puppy"], None),
        (["A dog runs.", ".", "a"], None),
        (["Dog.", "Puppy."], None),
        (["红色的球在桌子上", "桌子上有一个红球"], None),
    ],
)
def test_lists_of_tokens_and_lists_of_captions_are_told_apart(scores, items, captions):
    captions = captions or items
    results = {"1": captions[0], "2": "a cat"}
    separate = [{"image_id": 1, "caption": caption} for caption in captions]
    expected = scores(results, [*separate, {"image_id": 2, "caption": "a cat"}])
    assert scores(results, {"1": items, "2": "a cat"}) == expected
    assert scores(results, {"1": [items], "2": "a cat"}) == expected
    assert expected["ROUGE_L"] == 1


def test_an_unclear_list_follows_the_rest_of_its_file_or_is_refused(run, scores):
    results = {"1": "cat", "2": "a dog"}
    assert scores(results, {"1": ["cat", "kitten"], "2": ["a dog", "a pup"]})["ROUGE_L"] == 1
    result = run(results, {"1": ["cat", "kitten"], "2": ["a dog"]})
    assert result.exit_code == 2
    assert "['cat', 'kitten'] could be the tokens of one caption or several" in result.stderr


def test_an_empty_token_list_is_an_empty_result(scores):
    assert scores(RESULTS | {"2": []}, REFERENCES) == scores(RESULTS | {"2": ""}, REFERENCES)


def test_several_sentences_are_refused_as_one_result(run):
    assert "ids are repeated" in run({"1": ["a dog", "a pup"]}, REFERENCES).stderr


@pytest.mark.parametrize(
    "template",
    [
        "<start> {} <end>",
        "<s>{}</s><pad><pad>",
        "<BOS> {} <EOS> .",
        "startseq {} endseq",
        "[CLS] {} [SEP] [PAD]",
        "{}<|endoftext|>",
    ],
)
def test_markers_are_removed_and_counted(scores, caplog, template):
    results = {image: template.format(caption) for image, caption in RESULTS.items()}
    references = REFERENCES | {"2": [template.format("dogs playing")]}
    assert scores(results, references) == scores(RESULTS, REFERENCES) | {"captions_with_markers": 3}
    assert "markers were removed: 3" in caplog.text


@pytest.mark.parametrize(
    "caption", [" the end ", "start of a sequence", "a <s> tag", "<unk> dog", "SOS", "[stop] sign"]
)
def test_words_that_resemble_markers_are_kept(caption):
    assert strip_markers(caption) == caption


def test_flagged_references_are_left_out_and_counted(scores, caplog):
    clean = [entry | {"is_rejected": False, "is_precanned": False} for entry in entries(REFERENCES)]
    flagged = [
        {"image_id": 1, "caption": "a dog runs", "is_rejected": True},
        {"image_id": 3, "caption": "Too blurry to describe.", "is_precanned": True},
    ]
    actual = scores(RESULTS | {"3": "a blur"}, {"annotations": clean + flagged})
    assert actual == scores(RESULTS, REFERENCES) | {"flagged_references": 2}
    assert "is_rejected or is_precanned: 2" in caplog.text
    assert "references are all flagged: '3'" in caplog.text


@pytest.mark.parametrize(
    "spaced",
    [
        ["红色 的 球 在 桌子 上", "蓝色 的 盒子"],
        ["一只 猫", "两条 狗"],
        ["赤い ボール が ある", "iPhone を 持つ 男性"],
        ["แมว นั่ง บน โต๊ะ", "สุนัข วิ่ง ใน สวน"],
    ],
)
def test_unspaced_text_on_either_side_is_scored_by_character(scores, caplog, spaced):
    words = dict(enumerate(spaced))
    unspaced = {image: caption.replace(" ", "") for image, caption in words.items()}
    assert scores(words, words)["unit"] == "word"
    assert not caplog.text
    for pair in [(unspaced, words), (words, unspaced), (unspaced, unspaced)]:
        actual = scores(*pair)
        assert (actual["unit"], actual["ROUGE_L"]) == ("character", 1)
    assert caplog.text.count("characters are scored") == 3


def test_spaced_characters_against_spaced_words_are_scored_by_character(scores):
    characters = {1: "红 色 的 球", 2: "蓝 色 盒 子"}
    assert scores(characters, {1: "红色 的 球", 2: "蓝色 盒子"})["ROUGE_L"] == 1
    assert scores(characters, characters)["unit"] == "word"


def test_english_that_quotes_chinese_is_scored_by_word(scores):
    captions = {1: "a sign that says 北京欢迎你", 2: "a box marked 小心"}
    assert scores(captions, captions)["unit"] == "word"


def test_an_explicit_unit_wins(scores, caplog):
    actual = scores({1: "红球", 2: "蓝盒"}, {1: "红 球", 2: "蓝 盒"}, "--unit", "word")
    assert (actual["unit"], actual["ROUGE_L"]) == ("word", 0)
    assert "Try --unit character" in caplog.text
    assert scores(RESULTS, REFERENCES, "--unit", "character")["unit"] == "character"


def test_thousands_of_references_are_scored_up_to_the_limit(run, scores):
    many = [f"dog number {number}" for number in range(10_001)]
    results = {"1": "dog number 77", "2": "dogs playing"}
    assert scores(results, REFERENCES | {"1": many[:-1]})["ROUGE_L"] == 1
    refused = run(results, REFERENCES | {"1": many})
    assert "image '1' has 10,001 references. The limit is 10,000" in refused.stderr


def test_a_huge_file_is_refused(run, tmp_path):
    with (tmp_path / "references.json").open("wb") as file:
        file.truncate(10**9)  # sparse, so it takes no disk space
    assert "references.json is over the limit of 300 MB" in run(RESULTS, None).stderr


def test_a_file_with_too_many_values_is_refused(run, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_JSON_VALUES", 100)
    assert "over the limit of 100 JSON values" in run(RESULTS, [[]] * 60).stderr
