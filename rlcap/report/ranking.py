"""Which trial won a search, by how much, and which settings made the difference."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np

from rlcap.metrics.scorer import Scorer
from rlcap.report.gallery import paired_test
from rlcap.storage.folder import Folder
from rlcap.storage.runs import CAPTIONS, ENDED, RESULT, trial_folder
from rlcap.storage.validation import damaged

_MAX_COMPARED = 50
_MAX_GROUPS = 4  # a numeric setting with more values is binned into thirds


def rank_trials(
    run: Folder, trials: list[dict[str, Any]], scorer: Scorer, metric: str
) -> dict[str, Any]:
    """Returns the best `trial`, and the `trials`. The runners-up get the winner's `lead`.

    Trials that share their best epoch have the same score. The shortest of them wins.
    """
    ended = [trial for trial in trials if trial["status"] in ENDED]
    ended.sort(key=lambda trial: (-trial["score"], trial["epochs"]))
    winner = next(trial for trial in ended if trial["status"] == "done")
    images = trial_folder(run, winner["trial"]).read_json(RESULT)["validation_images"]
    ours, leads = _captions(run, winner, images), {}
    for trial in ended[:_MAX_COMPARED]:
        if ours and (theirs := _captions(run, trial, images)) and theirs != ours:
            leads[trial["trial"]] = {"lead": paired_test(scorer, ours, theirs)[metric]}
    return {"trial": winner["trial"], "trials": [t | leads.get(t["trial"], {}) for t in trials]}


def _captions(run: Folder, trial: dict[str, Any], images: int) -> list[str] | None:
    """The validation captions of a trial's best epoch, if it kept them."""
    folder = trial_folder(run, trial["trial"])
    captions = folder.read_json(CAPTIONS) if folder.has(CAPTIONS) else None
    if captions and len(captions) != images:
        raise damaged(folder / CAPTIONS, f"it has {len(captions)} captions for {images} photos")
    return captions


def effects(trials: list[dict[str, Any]]) -> dict[str, float]:
    """For each setting, the gap between the mean scores at its best and its worst value."""
    gaps = {}
    for key in trials[0]["settings"]:
        values = [trial["settings"][key] for trial in trials]
        if is_numeric(values) and len(set(values)) > _MAX_GROUPS:
            values = np.digitize(values, np.quantile(values, [1 / 3, 2 / 3])).tolist()
        groups = defaultdict(list)
        for value, trial in zip(values, trials, strict=True):
            groups[repr(value)].append(trial["score"])
        means = list(map(fmean, groups.values()))
        gaps[key] = max(means) - min(means)
    return dict(sorted(gaps.items(), key=lambda item: -item[1]))


def is_numeric(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)
