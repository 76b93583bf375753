"""Finished run folders that need no training: a stored run's history, plus a result."""

import json
import shutil
from pathlib import Path

from PIL import Image

STORED = Path(__file__).parent / "stored/v2"


def finished_run(folder, photos, names=("a/0.png", "b/0.png", "a/<1> & 'x'.png")):
    """Its gallery shows a plain photo of another colour under each name in `photos`."""
    run = shutil.copytree(STORED / "unfinished-run", folder)
    examples = []
    for index, name in enumerate(names):
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (80 * index, 0, 0)).save(photos / name)
        examples.append({"path": str(photos / name), "references": ["a <red> square"]})
    history = json.loads((run / "history.json").read_text())
    best = history[0] | {"captions": ["a square"] * len(names)}
    result = {"metric": "CIDEr", "score": best["val/CIDEr"], "model": best, "pretrained": best}
    result |= {"validation_images": 4, "adversarial_epochs": 2, "examples": examples}
    result["gallery"] = {"best": [each | {"before": "a", "after": "b"} for each in examples]}
    (run / "result.json").write_text(json.dumps(result))
    return run


def edit_json(file, field, value=...):
    """Sets a field such as `generator>hidden`, or deletes it. With "", replaces the content."""
    content = parent = {"": json.loads(file.read_text())}
    *outer, last = ["", *field.split(">")] if field else [""]
    for key in outer:
        parent = parent[int(key) if isinstance(parent, list) else key]
    if value is ...:
        del parent[last]
    else:
        parent[int(last) if isinstance(parent, list) else last] = value
    file.write_text(json.dumps(content[""]))
