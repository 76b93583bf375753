"""Which epoch a run keeps, and what it ships."""

import json

import numpy as np
import pytest

from rlcap import UserError
from rlcap.generators.saved import SavedModel
from rlcap.storage.folder import Folder
from rlcap.training.checkpoint_manager import CheckpointManager
from rlcap.training.context import RunContext
from rlcap.training.results import Assessment
from rlcap.training.schedule import Stage

HEALTHY = {"val/distinct": 1, "val/vocabulary": 30, "val/mean_length": 10}


def after_epochs(folder, config, pretraining, adversarial):
    """An epoch is a CIDEr, or the figures in which it differs. Its weights are its index."""
    manager = CheckpointManager(Folder.at(folder), RunContext(config))
    for index, figures in enumerate([*pretraining, *adversarial]):
        stage = Stage.PRETRAIN_G if index < len(pretraining) else Stage.ADVERSARIAL
        figures = figures if isinstance(figures, dict) else {"val/CIDEr": figures}
        record = {"stage": stage, "epoch": index, **HEALTHY, **figures}
        manager.add_epoch(record, ["a"] * 8, bytes([index]), b"D of %d" % index)
    return manager


def kept(manager):
    return [
        manager.get_state()["best"][name]["record"]["epoch"] for name in ("model", "pretrained")
    ]


@pytest.mark.parametrize(
    ("pretraining", "adversarial", "expected"),
    [([1, 3, 2], [2], [1, 1]), ([3, 3, 2], [3], [1, 1]), ([1, 2, 2], [3, 3], [3, 2])],
)
def test_the_best_epoch_is_kept_and_only_pretraining_wins_a_tie(
    tiny, tmp_path, pretraining, adversarial, expected
):
    assert kept(after_epochs(tmp_path, tiny(), pretraining, adversarial)) == expected


@pytest.mark.parametrize("figure", HEALTHY)
def test_a_collapsed_epoch_is_never_kept(tiny, tmp_path, figure):
    collapsed = {"val/CIDEr": 9, figure: HEALTHY[figure] / 4}
    manager = after_epochs(tmp_path, tiny(), [1], [2, collapsed])
    assert kept(manager) == [1, 0]
    assert manager.history[2]["collapsed"]
    assert manager.result_after(3)["best"] == 2


def test_with_a_users_function_the_objective_chooses_and_captions_may_be_short(tiny, tmp_path):
    first, short = {"val/CIDEr": 3, "val/objective": 2}, {"val/CIDEr": 2, "val/objective": 4}
    rounds = [short | {"val/mean_length": 3}, {"val/CIDEr": 5, "val/objective": 3}]
    assert kept(after_epochs(tmp_path, tiny({"reward.function": "a:b"}), [first], rounds)) == [1, 0]


@pytest.mark.parametrize(("as_shipped", "winner"), [([4.0, 5.0], 1), ([4.0, 3.0], 0)])
def test_the_result_is_for_the_decoding_that_ships_and_it_has_the_last_word(
    tiny, tmp_path, as_shipped, winner
):
    def assess(model, beam_captions):
        score = as_shipped[model.generator.weights[0]]
        return Assessment([f"{score}"] * 8, {"val/CIDEr": score}, {"CIDEr": np.full(8, score)})

    after_epochs(tmp_path, tiny(), [1], [2]).export(assess)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["score"], result["pretrained"]["val/CIDEr"]) == (as_shipped[winner], 4)
    model = SavedModel.load(Folder.at(tmp_path / "model"))
    assert model.discriminator.weights == b"D of %d" % winner
    assert model.provenance["validation"]["val/CIDEr"] == as_shipped[winner]
    files = [
        [file.read_bytes() for file in sorted((tmp_path / n).iterdir())]
        for n in ("model", "pretrained")
    ]
    assert (files[0] == files[1]) == (winner == 0)


@pytest.mark.parametrize(
    ("grounded", "reranked", "method"),
    [(True, 2.5, "rerank"), (True, 2.0, "beam"), (False, 9.0, "beam")],
)
def test_reranking_ships_only_where_it_beats_beam_search(
    tiny, grounded_scene_data, tmp_path, grounded, reranked, method
):
    def assess(model, beam_captions):
        best = reranked if model.decoding.method == "rerank" else 2.0
        score = best - 1 + model.generator.weights[0]
        return Assessment(["a"] * 8, {"val/CIDEr": score}, {"CIDEr": np.full(8, score)})

    data = {"data.path": str(grounded_scene_data)} if grounded else {}
    after_epochs(tmp_path, tiny({"decoding.method": "rerank", **data}), [1], [2]).export(assess)
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["decoding"], result["score"]) == (method, reranked if method == "rerank" else 2)
    for name, beam_score in (("pretrained", 1), ("model", 2)):
        model = SavedModel.open(tmp_path / name)
        assert model.decoding.method == method
        assert bool(model.image_text_model) == (method == "rerank")  # since it is a folder
        assert model.provenance["beam_validation"]["val/CIDEr"] == beam_score


def test_bad_house_rules_are_refused_before_the_dataset_is_opened(tiny):
    with pytest.raises(UserError, match="characters"):
        RunContext(tiny({"decoding.max_characters": 2, "data.path": "nowhere"}))
