"""Hand-made histories and results, in today's format."""

import json

from rlcap.metrics.scorer import METRICS

PHOTO = {"path": "gone.png", "references": ["a red square"]}


def epoch(stage, number, score, **more):
    """`function=0.5` also gives the objective, with a weight of 1."""
    record = {"stage": stage, "epoch": number, "seconds/epoch": 60, "captions": ["a square"]}
    record |= {f"val/{name}": score for name in (*METRICS, "vocabulary", "distinct")}
    if (function := more.pop("function", None)) is not None:
        record |= {"val/function": function, "val/objective": score + function}
    return record | more


def history(start, *rounds, **more):
    later = (epoch("adversarial", n, score, **more) for n, score in enumerate(rounds, 1))
    return [epoch("pre-train G", 1, start, **more), *later]


def result(records, **more):
    metric = "objective" if "val/objective" in records[0] else "CIDEr"
    best = max(records, key=lambda record: record[f"val/{metric}"])
    return {
        "metric": metric,
        **({"base_metric": "CIDEr"} if metric == "objective" else {}),
        "decoding": "beam",
        "score": best[f"val/{metric}"],
        "model": best,
        "pretrained": records[0],
        "validation_images": 4,
        "adversarial_epochs": len(records) - 1,
        "examples": [PHOTO],
        "gallery": {"best": [PHOTO | {"before": "a", "after": "b"}]},
    } | more


def write(folder, **files):
    """Writes `history=...` to history.json, and so on."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
