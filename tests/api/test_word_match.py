"""A SigLIP dataset's word embeddings, and the LSTM that uses them."""

import shutil
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import rlcap
from rlcap.api.runs import resolve_settings
from rlcap.config.files import load_config, settings_of
from rlcap.data.store import Dataset
from rlcap.generators.reranking import load_text_encoder
from rlcap.generators.saved import SavedModel
from rlcap.models.encoder_names import lacks_word_embeddings
from rlcap.storage.folder import Folder
from rlcap.storage.formats import RUN
from rlcap.training.context import RunContext
from rlcap.training.notices import notices

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def data(scene_photos, tiny_siglip, build_once):
    return build_once(
        "siglip data", lambda out: rlcap.prepare(scene_photos, out, encoder=str(tiny_siglip))
    )


@pytest.fixture(scope="module")
def with_a_new_word(scene_photos, data, build_once):
    """The same dataset, prepared again after "red" became "crimson" in its captions."""

    def prepare(folder):
        photos = shutil.copytree(scene_photos, folder / "photos")
        table = photos / "captions.csv"
        table.write_text(table.read_text().replace(" red ", " crimson "))
        rlcap.prepare(photos, shutil.copytree(data, folder / "data"))

    return build_once("siglip data with a new word", prepare) / "data"


@pytest.fixture
def trained(tiny, data, build_once, shared_ray):
    return build_once("a word match run", lambda out: rlcap.train(tiny(), data=data, out=out))


def new_generator(config, data):
    context = RunContext(load_config(config, {"data.path": str(data)}))
    return context.networks.new_generator(CPU)


def test_the_default_vocabulary_is_embedded_by_the_encoders_text_side(data, scene_data):
    dataset = Dataset(data)
    words = dataset.embedded_words()
    assert list(words) == dataset.vocabulary().words[2:]
    expected = load_text_encoder(dataset.encoder, CPU, "float32")(list(words))
    np.testing.assert_allclose(dataset.word_embeddings, expected, atol=0.03)
    other = Dataset(scene_data)
    assert other.word_embeddings is None
    assert not lacks_word_embeddings(other)


def test_preparing_again_embeds_only_new_words(data, with_a_new_word, scene_photos, tmp_path):
    before, after = (Dataset(each).embedded_words() for each in (data, with_a_new_word))
    assert after.keys() - before.keys() == {"crimson"}
    np.testing.assert_array_equal(after["blue"], before["blue"])
    with patch("rlcap.generators.reranking.load_text_encoder", side_effect=AssertionError):
        rlcap.prepare(scene_photos, shutil.copytree(data, tmp_path / "data"), subset=(40, 4))


def test_matches_are_standardised_cosines_and_zero_for_punctuation(tiny, data):
    generator, dataset = new_generator(tiny(), data), Dataset(data)
    match, tokens, embedded = (
        generator.word_match,
        generator.tokenizer.tokens,
        dataset.embedded_words(),
    )
    rows = [row for row, token in enumerate(tokens) if token.lower() in embedded]
    assert {"A", "red"} <= {tokens[row] for row in rows}
    photos = F.normalize(torch.tensor(dataset.embeddings[: dataset.training_size]).float())
    words = torch.tensor(np.stack([embedded[tokens[row].lower()] for row in rows])).float()
    cosines = photos @ words.T
    expected = cosines - cosines.mean(0) - cosines.mean(1, keepdim=True) + cosines.mean()
    matches = (photos - match.center) @ match.words.T / match.spread
    expected = expected / expected.std(correction=0)
    torch.testing.assert_close(matches[:, rows], expected, atol=1e-3, rtol=0)
    assert not matches[:, tokens.index(".")].any()
    assert new_generator(tiny({"generator.word_match": False}), data).word_match is None


def test_a_saved_model_captions_photos_as_it_did_in_validation(trained, data):
    dataset, saved = Dataset(data), SavedModel.open(trained / "model")
    assert saved.frozen_generator(CPU).word_match.words.any()
    result = Folder.at(trained).read_json("result.json")
    assert rlcap.evaluate(trained / "model", data, split="val")["CIDEr"] == pytest.approx(
        result["score"]
    )
    paths = [photo["path"] for photo in result["examples"]]
    assert len(paths) == len(dataset.rows("val"))
    assert rlcap.Captioner.load(trained / "model").caption(paths) == result["model"]["captions"]


def test_a_model_that_continues_keeps_its_matches_and_gains_those_of_new_words(
    tiny, trained, with_a_new_word
):
    parent = SavedModel.open(trained / "model").frozen_generator(CPU).word_match
    child = new_generator(tiny({"start_from": str(trained / "model")}), with_a_new_word)
    match, row = child.word_match, child.tokenizer.tokens.index("crimson")
    assert row >= len(parent.words)
    assert match.words[row].any()
    kept = match.words[: len(parent.words)], match.center, match.spread
    torch.testing.assert_close(kept, (parent.words, parent.center, parent.spread))


def test_a_dataset_without_them_gains_them_and_its_run_goes_on_without(
    scene_photos, tiny_siglip, tmp_path
):
    data, run = tmp_path / "data", Folder.at(tmp_path / "run")
    with patch("rlcap.api.preparation.is_siglip", return_value=False):
        rlcap.prepare(scene_photos, data, encoder=str(tiny_siglip))
    before, origin = resolve_settings(run, "flickr8k", {}, data)
    assert not before.generator.word_match
    assert any("no word embeddings" in each for each in notices(RunContext(before), True, False))
    fingerprint = Dataset(data).fingerprint
    identity = {"command": "train", "trials": [{}], "dataset": fingerprint}
    with run.claim(RUN):
        run.write_manifest(RUN, identity | settings_of(before) | origin.merged_with({}))

    assert rlcap.prepare(scene_photos, data)["encoded"] == 0
    assert Dataset(data).fingerprint == fingerprint
    resumed, new = (
        RunContext(resolve_settings(each, "flickr8k", {}, data)[0]).networks
        for each in (run, Folder.at(tmp_path / "new"))
    )
    assert [each.generator_architecture["word_match"] for each in (resumed, new)] == [False, True]
