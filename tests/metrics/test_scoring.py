import json

import numpy as np
import pytest

import rlcap
from rlcap.metrics.scoring import METRICS, Scorer

REFERENCES = {
    1: ["A cat sits on a mat.", "The cat is on the mat"],
    2: ["A dog runs in a café.", "A brown dog\nrunning"],
    10: ["Two birds on a wire."],
}
RESULTS = {1: "a cat on a mat", 2: "a dog in a café", 10: "a bird"}


def entries(pairs):
    return [{"image_id": image, "caption": caption} for image, caption in pairs]


ANNOTATIONS = entries((image, text) for image, texts in REFERENCES.items() for text in texts)


@pytest.mark.parametrize(
    ("results", "references"),
    [
        ("fakecap_results.json", "fakecap_references.json"),
        ("dai2017_val2017_results.json", "captions_val2017.json"),
    ],
)
def test_real_results_get_pycocoevalcaps_scores(shared_data, results, references):
    folder = shared_data / "scoring"
    expected = json.loads((folder / "expected.json").read_bytes())[results]
    scores = rlcap.score(folder / results, folder / references)
    assert {name: scores[name] for name in METRICS} == pytest.approx(expected, abs=2e-4)
    assert all(low < scores[name] < high for name, (low, high) in scores["intervals"].items())


@pytest.mark.parametrize("kind", [str, float, np.int64])
def test_scores_do_not_depend_on_input_form_order_or_id_type(kind):
    results = entries((kind(image), text) for image, text in reversed(RESULTS.items()))
    scores = rlcap.score(results, {"images": [], "annotations": ANNOTATIONS[::-1]})
    expected = rlcap.score(RESULTS, REFERENCES)
    for name, interval in expected.pop("intervals").items():
        assert scores["intervals"][name] == pytest.approx(interval)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_and_loaded_values_get_the_same_scores(tmp_path, encoding):
    for name, value in {"results": entries(RESULTS.items()), "references": REFERENCES}.items():
        text = json.dumps(value, ensure_ascii=False, indent=1)
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    scores = rlcap.score(tmp_path / "results", str(tmp_path / "references"))
    assert scores == rlcap.score(RESULTS, REFERENCES)


def test_a_subset_is_scored_alone_and_reported_as_n_of_n():
    scores = rlcap.score({1: RESULTS[1], 2: RESULTS[2]}, REFERENCES, resamples=0)
    expected = Scorer([REFERENCES[1], REFERENCES[2]]).score([RESULTS[1], RESULTS[2]])
    assert scores == expected | {"images": 2, "reference_images": 3, "unit": "word"}


def test_per_image_scores_keep_their_ids_and_average_to_the_whole():
    scores = rlcap.score(RESULTS, REFERENCES, per_image=True)
    assert {row["image_id"]: row["caption"] for row in scores["per_image"]} == RESULTS
    assert np.mean([row["CIDEr"] for row in scores["per_image"]]) == pytest.approx(scores["CIDEr"])


def test_a_baseline_is_scored_like_the_results():
    baseline = {10: "two birds", 2: "a dog", 1: "a mat"}
    scores = rlcap.score(RESULTS, REFERENCES, baseline=baseline)
    alone = rlcap.score(baseline, REFERENCES)
    for name in METRICS:
        assert scores["comparison"][name]["difference"] == pytest.approx(scores[name] - alone[name])


@pytest.mark.parametrize(
    "training",
    [["<s> A bird. </s>"], [["A", "bird", "."]], {7: ["A bird."]}, entries([(7, "A bird.")])],
)
def test_training_captions_come_in_any_form(training):
    assert rlcap.score(RESULTS, REFERENCES, training_captions=training)["novel"] == 2 / 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"1": "a", "99": "b"}', "Unknown image ids .* '99'.* whose ids are '1', '2', '10'"),
        (b'{"1": "a", "1": "b"}', "key '1' more than once"),
        (json.dumps(entries([(1, "a"), ("1", "b")])).encode(), "repeated .* '1'"),
        (b"[]", "no captions"),
        (b'{"images": [{"id": 1}]}', "no captions"),
        (b"7", "no captions"),
        (b'[{"id": 1, "caption": "a"}]', 'Entry 1 .* "image_id"'),
        (b'["a cat"]', "Entry 1 .* 'a cat'"),
        (b'[{"image_id": 1, "caption": null}]', "image 1 is None"),
        (b'[{"image_id": true, "caption": "a"}]', "True is not an image id"),
        (b'[{"image_id": 1.5, "caption": "a"}]', "1.5 is not an image id"),
        (b'{"1": "%s"}' % (b"a" * 5001), "5,001 characters"),
        (b'{"image_id": 1}\n{"image_id": 2}', "line 2.* not valid JSON"),
        (b"[" * 100_000, "cannot be read as JSON"),
        ('{"1": "café"}'.encode("cp1252"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_results_get_a_message_with_the_cause_and_the_file(tmp_path, content, message):
    path = tmp_path / "mine.json"
    path.write_bytes(content)
    with pytest.raises(rlcap.UserError, match=message) as error:
        rlcap.score(path, REFERENCES)
    assert str(path) in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": {1: "a", 2: "b"}}, "same images .* '10'"),
        ({"baseline": RESULTS, "resamples": 0}, "resample 0 times"),
        ({"official": True, "unit": "character"}, "words only"),
    ],
)
def test_conflicting_options_are_refused(options, message):
    with pytest.raises(rlcap.UserError, match=message):
        rlcap.score(RESULTS, REFERENCES, **options)
