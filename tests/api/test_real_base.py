"""The default base model itself, once. It is downloaded if it is not cached."""

import pytest
import torch
from huggingface_hub import constants

import rlcap
from rlcap.data.scenes import Scene, Shape
from rlcap.generators.saved import SavedModel
from rlcap.generators.vlm.verification import largest_gap
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.vlm.files import base_folder


@pytest.fixture(scope="module")
def base():
    return BaseModelId.parse(SavedModel.open("smolvlm").encoder)


def test_smolvlm_matches_transformers_and_works_offline_once_cached(base, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert (len(base.revision), base_folder(base).name) == (40, base.revision)
    assert largest_gap(base) < 0.01

    scene = Scene(Shape("large", "red", "star"), Shape("large", "blue", "circle"), "row")
    captioner = rlcap.Captioner.load("smolvlm", torch.device("cpu"))
    [caption] = captioner.caption(scene.draw(), beam=1, max_length=20)
    assert {"star", "circle", "red", "blue"} & set(caption.lower().replace(".", "").split())
