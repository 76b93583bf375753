"""Changing and evaluating a saved model."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import rlcap
from rlcap.generators.saved import SavedModel
from rlcap.storage.folder import Folder


def save_reranking(model, image_text_model, folder):
    """Saves a copy of the model that reranks a beam of 8 by default."""
    saved = SavedModel.open(model)
    decoding = saved.decoding.updated(method="rerank", beam=8)
    replace(saved, decoding=decoding, image_text_model=image_text_model).save(Folder.at(folder))
    return folder


def evaluated(model, data, **options):
    """The caption that `rlcap.evaluate` writes for each photo, by the photo's name."""
    with TemporaryDirectory() as folder:
        rlcap.evaluate(model, data, results=(results := Path(folder, "results.json")), **options)
        return {entry["image_id"]: entry["caption"] for entry in json.loads(results.read_text())}
