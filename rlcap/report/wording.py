"""The sentences and tables that the terminal and the HTML report share.

A `result` is the content of result.json, after `upgrade_result`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from rlcap.metrics.significance import after_choosing
from rlcap.report.gallery import OBJECTIVE
from rlcap.storage.runs import ENDED

EPOCH_COUNTS = {
    "schedule.generator_pretrain_epochs": ("G pre", "G's pre-training epochs"),
    "schedule.discriminator_pretrain_epochs": ("D pre", "D's pre-training epochs"),
    "schedule.adversarial_epochs": ("N", "adversarial rounds, N"),
    "schedule.generator_epochs": ("g", "G's epochs a round, g"),
    "schedule.discriminator_epochs": ("d", "D's epochs a round, d"),
}
DECODINGS = {"beam": "beam search", "rerank": "reranking", "consensus": "consensus"}

_FLOORS = {"nearest": "nearest photo", "untrained": "untrained base"}
_FORMATS = {"vocabulary": "{:.0f}", "distinct": "{:.0%}"}
_CHEAPER = 0.95  # of the winner's time; a smaller saving is not worth naming
_MAX_LISTED = 8


def short_name(key: str) -> str:
    return EPOCH_COUNTS.get(key, (key, key))[0]


def long_name(key: str) -> str:
    return EPOCH_COUNTS.get(key, (key, key))[1]


def verdict(result: dict[str, Any]) -> str:
    """Where the model comes from, and what adversarial training added to it."""
    metric, best = result["metric"], result["model"]
    origin = "the model it started from"
    if best["stage"] != "start":
        origin = f"{best['stage']} epoch {best['epoch']}"
    if "trial" in result:
        origin += f" of trial {result['trial']}"
    sentence = (
        f"The best model is {origin}, with {metric} {result['score']:.3f} on "
        f"{result['validation_images']:,} validation images."
    )
    if best["stage"] == "adversarial":
        return f"{sentence} Pre-training alone reached {result['pretrained'][f'val/{metric}']:.3f}."
    if result["adversarial_epochs"]:
        return f"{sentence} Adversarial training never beat it, so the pre-trained G is the model."
    return sentence


def findings(result: dict[str, Any], history: Sequence[Mapping[str, Any]]) -> list[str]:
    """What chose the model, and whether it beats the alternatives. `history` is the model's."""
    metric, model, found = result["metric"], result["model"], []
    if metric == OBJECTIVE:
        found.append(
            f"The choice followed your reward function: the objective is {result['base_metric']} "
            "plus the function's mean times reward.function_weight. The function gives the model "
            f"{model['val/function']:.3f}, and pre-training alone "
            f"{result['pretrained']['val/function']:.3f}."
        )
    if "gain" in result and model["stage"] == "adversarial":
        gain = result["gain"][metric]
        gain = after_choosing(gain, gain["candidates"])
        found.append(f"The gain over pre-training is {_difference(gain)}")
    base = result.get("base_metric", metric)
    for name, floor in result.get("floors", {}).items():
        if (theirs := floor[f"val/{base}"]) >= (ours := model[f"val/{base}"]):
            found.append(
                f"The model does not beat the captions of the {_FLOORS[name]}: {base} {ours:.3f} "
                f"against {theirs:.3f}."
            )
    if collapsed := [record["epoch"] for record in history if record.get("collapsed")]:
        found.append(
            f"Captions lost too much length or vocabulary in {_listed('round', collapsed)}. "
            "Such a collapsed epoch is never chosen."
        )
    if "trials" in result:
        found += _search_findings(result)
    if result.get("out_of_time"):
        found.append("The search ran out of time. Repeat its command to continue it.")
    return found


def _search_findings(result: dict[str, Any]) -> list[str]:
    winner, found = result["trials"][result["trial"] - 1], []
    if result["trial_metric"] != result["metric"]:
        found.append(
            f"Trials are compared by {result['trial_metric']} alone, since they do not all have "
            "the same objective."
        )
    others = [trial for trial in result["trials"] if trial is not winner]
    ties = [t for t in others if t["status"] in ENDED and t["score"] == winner["score"]]
    if ties:
        found.append(
            f"Trial {winner['trial']} ties with {_listed('trial', [t['trial'] for t in ties])}, "
            "as trials do when they share their best epoch. The shortest finished one wins."
        )
    if behind := [trial for trial in others if "lead" in trial and trial not in ties]:
        second = max(behind, key=lambda trial: trial["score"])
        left_out = any(t["status"] == "pruned" and "lead" not in t for t in others)
        lead = after_choosing(second["lead"], second["lead"]["candidates"], both_chosen=True)
        found.append(
            f"The lead over trial {second['trial']}, the next best{' that finished' * left_out}, "
            f"is {_difference(lead)}"
        )
    # To suggest a cheaper trial, the interval that is not widened is the stricter test.
    close = ties + [t for t in behind if after_choosing(t["lead"], 1)["interval"][0] <= 0]
    finished = [trial for trial in close if trial["status"] == "done"]
    cheap = min(finished, key=lambda trial: trial["seconds_alone"], default=None)
    if cheap and cheap["seconds_alone"] < _CHEAPER * winner["seconds_alone"]:
        found.append(
            f"Trial {cheap['trial']} is the cheapest within noise of the winner: "
            f"{cheap['score']:.3f} in {_minutes(cheap)} minutes, against {winner['score']:.3f} "
            f"in {_minutes(winner)}."
        )
    return found


def _difference(test: dict[str, Any]) -> str:
    (low, high), count = test["interval"], test["candidates"]
    outcome = "more than noise" if low > 0 else "a real loss" if high < 0 else "within noise"
    widened = f", widened for choosing the best of {count:,} epochs on these photos" * (count > 1)
    interval = f"95% interval {low:.3f} to {high:.3f}{widened}"
    return f"{test['difference']:.3f} ({interval}), which is {outcome}."


def _listed(noun: str, numbers: list[int]) -> str:
    """Such as "trial 2" or "trials 2, 3 and 5"."""
    more = [f"{len(numbers) - _MAX_LISTED} more"] * (len(numbers) > _MAX_LISTED)
    *first, last = *map(str, numbers[:_MAX_LISTED]), *more
    return f"{noun}s {', '.join(first)} and {last}" if first else f"{noun} {last}"


def _minutes(trial: dict[str, Any]) -> str:
    """What the trial takes by itself, so its epochs from the stage cache count too."""
    return f"{trial['seconds_alone'] / 60:.1f}"


def decoding_note(result: dict[str, Any]) -> str:
    shipped = f"Scores are for decoding by {DECODINGS[result['decoding']]}"
    if result["decoding"] == "beam":
        return f"{shipped}."
    pruned = any(trial["status"] == "pruned" for trial in result.get("trials", []))
    return (
        f"{shipped}, as the saved model does it. The learning curves"
        f"{' and the scores of pruned trials' * pruned} are for beam search, which chose the epoch."
    )


def score_cells(result: dict[str, Any], names: Sequence[str]) -> list[list[str]]:
    """A header, and the scores of the floors, the pre-trained G and the model."""
    names = [*names, *["function", OBJECTIVE] * (result["metric"] == OBJECTIVE)]
    records = {_FLOORS[name]: floor for name, floor in result.get("floors", {}).items()}
    records |= {"pre-trained G": result["pretrained"], "model": result["model"]}

    def cell(record: dict[str, Any], name: str) -> str:
        value = record.get(f"val/{name}")
        return "" if value is None else _FORMATS.get(name, "{:.3f}").format(value)

    rows = [[label, *(cell(record, name) for name in names)] for label, record in records.items()]
    return [["", *names], *rows]


def trial_cells(trials: list[dict[str, Any]], metric: str) -> list[list[str]]:
    """A header, and a row for each trial."""
    keys = [short_name(key) for key in trials[0]["settings"]]
    rows = [
        [
            str(trial["trial"]),
            *map(str, trial["settings"].values()),
            trial["status"],
            "" if trial["score"] is None else f"{trial['score']:.3f}",
            _minutes(trial),
        ]
        for trial in trials
    ]
    return [["trial", *keys, "status", f"val {metric}", "minutes"], *rows]


def trial_records(trials: list[dict[str, Any]], metric: str) -> list[list[Any]]:
    """The rows of trials.csv, with full keys and unrounded numbers."""
    columns = ("status", "score", "seconds", "seconds_alone", "error")
    header = ["trial", *trials[0]["settings"], "status", f"val/{metric}", *columns[2:]]
    return [header, *([t["trial"], *t["settings"].values(), *map(t.get, columns)] for t in trials)]


def experiment_cells(result: dict[str, Any]) -> list[list[str]]:
    """The paper's Table 1, with a header."""
    formats = _FORMATS | {"epochs": "{}", "model": "{}"}
    rows = [[formats.get(k, "{:.3f}").format(v) for k, v in row.items()] for row in result["table"]]
    return [list(result["table"][0]), *rows]
