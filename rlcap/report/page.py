"""The report: one self-contained HTML page."""

import shlex
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import jinja2

from rlcap.config.files import load_config, read_run_manifest
from rlcap.data.store import Dataset
from rlcap.metrics.scorer import METRICS
from rlcap.report import pictures, wording
from rlcap.report.ranking import effects
from rlcap.report.spreadsheets import csv_bytes
from rlcap.report.thumbnails import update_thumbnails
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike, below
from rlcap.storage.formats import RUN
from rlcap.storage.migrations import upgrade_result
from rlcap.storage.runs import (
    BEST_CONFIG,
    ENDED,
    HISTORY,
    REPORT,
    RESULT,
    THUMBNAILS,
    is_finished,
    trial_folder,
)
from rlcap.storage.validation import damaged

_TABLE = "trials.csv"
_MAX_KEPT_THUMBNAILS = 5000


def write_report(run: PathLike) -> str:
    """Writes the page into a finished run, and a search's table. Returns the page's path."""
    folder = Folder.at(run)
    manifest = read_run_manifest(folder)
    if not folder.has(RESULT):
        raise UserError(f"{folder} is not finished. Repeat its command to resume it.")
    if "command" not in manifest:
        raise damaged(folder / RUN.manifest, "command is missing")
    result = upgrade_result(folder.read_json(RESULT))
    best, settings, sections = folder, manifest, {}
    if "trial" in result:
        best = trial_folder(folder, result["trial"])
        settings = manifest | result["trials"][result["trial"] - 1]["settings"]
        sections = _search_sections(result)
        records = wording.trial_records(result["trials"], result["trial_metric"])
        folder.write(_TABLE, csv_bytes(records))
    history = best.read_json(HISTORY)
    shown = [*wording.EPOCH_COUNTS, *(result["trials"][0]["settings"] if sections else ())]
    return render(
        folder,
        "run.html",
        keep_also=() if is_finished(folder) else _validation_photos(folder),
        result=result,
        verdict=wording.verdict(result),
        findings=wording.findings(result, history),
        scores=wording.score_cells(result, [*METRICS, "vocabulary", "distinct"]),
        decoding_note=wording.decoding_note(result),
        schedule={wording.long_name(key): settings[key] for key in shown},
        command=shlex.join(["rlcap", "train", _short_path(folder, BEST_CONFIG), "--out", "RUN"]),
        curves=pictures.learning_curves(history, result),
        gallery=result["gallery"],
        **sections,
    )


def render(folder: Folder, template: str, keep_also: Iterable[str] = (), **values: Any) -> str:
    """Writes the page, and returns its path. It shows the `gallery`, or else the result's examples.

    `keep_also` has the paths of other photos whose thumbnails a later page may need.
    """
    groups = values["gallery"].values() if "gallery" in values else [values["result"]["examples"]]
    thumbnails = update_thumbnails(folder, list(chain.from_iterable(groups)), keep_also)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("rlcap.report", ""), autoescape=True)
    templates.filters["file_name"] = lambda path: Path(path).name
    page = templates.get_template(template).render(
        name=Path(folder.path).name, thumbnails=thumbnails, **values
    )
    folder.write(REPORT, page.encode(errors="backslashreplace"))
    return below(folder.address, REPORT)


def _validation_photos(search: Folder) -> list[str]:
    """A resumed search may get another winner, whose gallery shows other validation photos."""
    try:
        dataset = Dataset(str(load_config(below(search.address, BEST_CONFIG)).data.path))
        return dataset.column("path", dataset.rows("val")[:_MAX_KEPT_THUMBNAILS])
    except UserError, OSError:  # the dataset has moved, so keep what is stored
        return list(search.read_json(THUMBNAILS)) if search.has(THUMBNAILS) else []


def _short_path(folder: Folder, name: str) -> str:
    """Relative to the working directory if possible, so that a shared page shows no home folder."""
    if not folder.is_local:
        return below(folder.address, name)
    path = Path(folder.path, name)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _search_sections(result: dict[str, Any]) -> dict[str, Any]:
    trials, metric = result["trials"], result["trial_metric"]
    parts: dict[str, Any] = {"trials": wording.trial_cells(trials, metric)}
    ended = [trial for trial in trials if trial["status"] in ENDED]
    if result["decoding"] != "beam" and any(trial["status"] == "pruned" for trial in ended):
        # A pruned trial has only a score by beam search, so all are set side by side on that.
        ended = [trial | {"score": trial.get("curve_score") or trial["score"]} for trial in ended]
        metric += " by beam search"
    if len(ended) > 1 and ended[0]["settings"]:
        parts["compared_by"] = metric
        parts["scatter"] = pictures.scores_by_setting(ended, result["trial"], metric)
        parts["effects"] = {wording.long_name(key): gap for key, gap in effects(ended).items()}
    return parts
