"""The sentences and tables that the terminal and the HTML report share."""

from typing import Any

EPOCH_COUNTS = {
    "schedule.generator_pretrain_epochs": ("G pre", "G's pre-training epochs"),
    "schedule.discriminator_pretrain_epochs": ("D pre", "D's pre-training epochs"),
    "schedule.adversarial_epochs": ("N", "adversarial rounds, N"),
    "schedule.generator_epochs": ("g", "G's epochs a round, g"),
    "schedule.discriminator_epochs": ("d", "D's epochs a round, d"),
}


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
    if best != result["pretrained"]:
        return f"{sentence} Pre-training alone reached {result['pretrained'][f'val/{metric}']:.3f}."
    if result["adversarial_epochs"]:
        return f"{sentence} Adversarial training never beat it, so the pre-trained G is the model."
    return sentence


def findings(result: dict[str, Any]) -> list[str]:
    """Whether the gains are statistically significant, by paired tests over the photos."""
    found = []
    if "gain" in result and result["model"] != result["pretrained"]:
        found.append(
            f"The gain over pre-training is {_difference(result['gain'][result['metric']])}"
        )
    if others := [trial for trial in result.get("trials", []) if "lead" in trial]:
        second = max(others, key=lambda trial: trial["score"])
        found.append(f"The lead over trial {second['trial']} is {_difference(second['lead'])}")
        cost = result["trials"][result["trial"] - 1]["seconds_alone"]
        close = [t for t in others if t["status"] == "done" and t["lead"]["interval"][0] <= 0]
        cheap = min(close, key=lambda trial: trial["seconds_alone"], default=None)
        if cheap and cheap["seconds_alone"] < cost:
            found.append(
                f"Trial {cheap['trial']} is the cheapest within noise of the winner, at "
                f"{cheap['seconds_alone'] / cost:.0%} of its training time."
            )
    if result.get("out_of_time"):
        found.append("The search ran out of time. Repeat its command to continue it.")
    return found


def _difference(test: dict[str, Any]) -> str:
    low, high = test["interval"]
    outcome = "more than noise" if low > 0 else "within noise"
    return f"{test['difference']:.3f} (95% interval {low:.3f} to {high:.3f}), which is {outcome}."


def trial_cells(trials: list[dict[str, Any]], metric: str) -> list[list[str]]:
    """A header, and a row for each trial."""
    keys = [short_name(key) for key in trials[0]["settings"]]
    rows = [
        [
            str(trial["trial"]),
            *map(str, trial["settings"].values()),
            trial["status"],
            "" if trial["score"] is None else f"{trial['score']:.3f}",
            f"{trial['seconds'] / 60:.1f}",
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
    formats = {"epochs": "{}", "model": "{}", "vocabulary": "{:.0f}", "distinct": "{:.0%}"}
    rows = [[formats.get(k, "{:.3f}").format(v) for k, v in row.items()] for row in result["table"]]
    return [list(result["table"][0]), *rows]
