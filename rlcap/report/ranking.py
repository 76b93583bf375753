"""Which trial won a search, by how much, and which settings made the difference."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np

from rlcap.metrics.scorer import Scorer
from rlcap.metrics.significance import after_choosing, paired_differences, paired_means
from rlcap.report.gallery import OBJECTIVE
from rlcap.storage.folder import Folder
from rlcap.storage.migrations import upgrade_result
from rlcap.storage.runs import CAPTIONS, ENDED, RESULT, SCORES, history_of, trial_folder
from rlcap.storage.validation import damaged

_MAX_COMPARED = 50
_MAX_GROUPS = 4  # a numeric setting with more values is binned into thirds


def search_result(
    run: Folder, trials: list[dict[str, Any]], scorer: Scorer, metric: str
) -> dict[str, Any]:
    """The best trial's result, its number as `trial`, and the `trials`, compared by `metric`.

    The runners-up get the winner's `lead`. Trials that share their best epoch have the same score,
    and the shortest of them wins. Every interval allows for the choice among all trials' epochs.
    """
    ended = [trial for trial in trials if trial["status"] in ENDED]
    ended.sort(key=lambda trial: (-trial["score"], trial["epochs"]))
    number = next(trial["trial"] for trial in ended if trial["status"] == "done")
    result = upgrade_result(trial_folder(run, number).read_json(RESULT))
    if result["decoding"] != "beam":  # a pruned trial was only ever decoded by beam search
        ended = [trial for trial in ended if trial["status"] == "done"]
    stages, images = _candidate_stages(run, trials), result["validation_images"]
    candidates, file = max(len(stages), len(ended)), SCORES if metric == OBJECTIVE else CAPTIONS
    ours, leads = _by_photo(trial_folder(run, number), file, images), {}
    for trial in ended[:_MAX_COMPARED]:
        theirs = _by_photo(trial_folder(run, trial["trial"]), file, images)
        if ours and theirs and theirs != ours:
            lead = _paired(scorer, metric, ours, theirs)
            leads[trial["trial"]] = {"lead": after_choosing(lead, candidates, both_chosen=True)}
    if "gain" in result:
        rounds = stages.count("adversarial")
        result["gain"] = {name: after_choosing(t, rounds) for name, t in result["gain"].items()}
    rows = [trial | leads.get(trial["trial"], {}) for trial in trials]
    return result | {"trial": number, "trial_metric": metric, "trials": rows}


def _candidate_stages(run: Folder, trials: list[dict[str, Any]]) -> list[str]:
    """The stage of each validated epoch of the search. One that trials share counts once."""
    epochs: set[tuple[Any, ...]] = {
        (record["stage"], record["epoch"], *scores)
        for trial in trials
        for record in history_of(trial_folder(run, trial["trial"]))
        if (scores := sorted(item for item in record.items() if item[0].startswith("val/")))
    }
    return [epoch[0] for epoch in epochs]


def _by_photo(trial: Folder, file: str, images: int) -> list[Any] | None:
    """The validation captions or scores of a trial's best epoch, if it kept them."""
    values = trial.read_json(file) if trial.has(file) else None
    if values and len(values) != images:
        raise damaged(trial / file, f"it has {len(values)} entries for {images} photos")
    return values


def _paired(scorer: Scorer, metric: str, ours: list[Any], theirs: list[Any]) -> dict[str, float]:
    if metric == OBJECTIVE:
        return paired_means(ours, theirs)
    return paired_differences(*(scorer.measure(each).statistics for each in (ours, theirs)))[metric]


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
