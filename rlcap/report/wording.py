"""What the terminal and the HTML page both say of a run."""

from typing import Any

_SHORT_NAMES = {
    "schedule.generator_pretrain_epochs": "G pre",
    "schedule.discriminator_pretrain_epochs": "D pre",
    "schedule.adversarial_epochs": "N",
    "schedule.generator_epochs": "g",
    "schedule.discriminator_epochs": "d",
}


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


def trial_cells(trials: list[dict[str, Any]], metric: str) -> list[list[str]]:
    """A header, and a row for each trial."""
    keys = [_SHORT_NAMES.get(key, key) for key in trials[0]["settings"]]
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
