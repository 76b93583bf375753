"""The report: one HTML page that needs no other file."""

import base64
import io
import shlex
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from rlcap.data.photos import PhotoError, load_photo
from rlcap.errors import UserError
from rlcap.report.wording import trial_cells, verdict
from rlcap.runs import BEST_CONFIG, HISTORY, REPORT, RESULT, RUN, trial_folder
from rlcap.storage import Folder, PathLike

_THUMBNAIL = 176


def write_report(run: PathLike) -> str:
    """Writes the page into a finished run, and returns its path."""
    folder = Folder.at(run)
    folder.read_manifest(RUN)
    if not folder.has(RESULT):
        raise UserError(f"{folder} is not finished. Repeat its command to resume it.")
    result = folder.read_json(RESULT)
    best = trial_folder(folder, result["trial"]) if "trial" in result else folder
    examples = [
        {**example, "name": Path(example["path"]).name, "picture": _thumbnail(example["path"])}
        for example in result["examples"]
    ]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("rlcap.report", ""), autoescape=True)
    page = templates.get_template("page.html").render(
        name=Path(folder.path).name,
        result=result,
        verdict=verdict(result),
        command=shlex.join(["rlcap", "train", f"{folder}/{BEST_CONFIG}", "--out", "RUN"]),
        trials=trial_cells(result["trials"], result["metric"]) if "trials" in result else None,
        curves=_curves(best.read_json(HISTORY), result["metric"]),
        examples=examples,
    )
    folder.write(REPORT, page.encode())
    return f"{folder}/{REPORT}"


def _curves(history: list[dict[str, Any]], metric: str) -> str:
    """One panel for each figure that the run has, and one line in it for each stage."""
    names = [f"val/{metric}", "generator/likelihood_loss", "generator/reward"]
    names += ["discriminator/accuracy", "val/vocabulary", "val/distinct"]
    stages = list(dict.fromkeys(record["stage"] for record in history))
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    panels = [name for name in names if any(name in record for record in history)]
    lines = {}
    for index, name in enumerate(panels, 1):
        axes = figure.add_subplot(2, 3, index, title=name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.spines[["top", "right"]].set_visible(False)
        for colour, stage in enumerate(stages):
            points = {
                epoch: record[name]
                for epoch, record in enumerate(history, 1)
                if record["stage"] == stage and name in record
            }
            (lines[stage],) = axes.plot(list(points), list(points.values()), f"C{colour}.-")
    figure.legend(
        lines.values(), lines, loc="outside upper center", ncols=len(lines), frameon=False
    )
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return _embedded("svg+xml", content)


def _thumbnail(path: str) -> str | None:
    try:
        pixels = load_photo(path, _THUMBNAIL)
    except PhotoError:
        return None  # training needs only the features, so the photos may be elsewhere
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "JPEG", quality=85)
    return _embedded("jpeg", content)


def _embedded(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
