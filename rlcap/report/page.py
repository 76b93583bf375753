"""The report: one HTML page that needs no other file."""

import shlex
from pathlib import Path
from typing import Any

import jinja2

from rlcap.report import pictures, wording
from rlcap.report.ranking import effects
from rlcap.report.spreadsheets import csv_bytes
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike, below
from rlcap.storage.formats import RUN
from rlcap.storage.migrations import upgrade_result
from rlcap.storage.runs import BEST_CONFIG, ENDED, HISTORY, REPORT, RESULT, trial_folder

_TABLE = "trials.csv"


def write_report(run: PathLike) -> str:
    """Writes the page into a finished run, and a search's table. Returns the page's path."""
    folder = Folder.at(run)
    manifest = folder.read_manifest(RUN)
    if not folder.has(RESULT):
        raise UserError(f"{folder} is not finished. Repeat its command to resume it.")
    result = upgrade_result(folder.read_json(RESULT))
    best, settings, of_search = folder, manifest, {}
    if "trial" in result:
        best = trial_folder(folder, result["trial"])
        settings = manifest | result["trials"][result["trial"] - 1]["settings"]
        of_search = _of_search(result)
        folder.write(_TABLE, csv_bytes(wording.trial_records(result["trials"], result["metric"])))
    shown = [*wording.EPOCH_COUNTS, *(result["trials"][0]["settings"] if of_search else ())]
    return render(
        folder,
        "run.html",
        result=result,
        verdict=wording.verdict(result),
        findings=wording.findings(result),
        schedule={wording.long_name(key): settings[key] for key in shown},
        command=shlex.join(["rlcap", "train", _as_typed(folder, BEST_CONFIG), "--out", "RUN"]),
        curves=pictures.learning_curves(best.read_json(HISTORY), result["metric"]),
        gallery=result["gallery"],
        **of_search,
    )


def render(folder: Folder, template: str, **values: Any) -> str:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("rlcap.report", ""), autoescape=True)
    templates.filters |= {"thumbnail": pictures.thumbnail, "file_name": lambda p: Path(p).name}
    page = templates.get_template(template).render(name=Path(folder.path).name, **values)
    folder.write(REPORT, page.encode())
    return below(folder.address, REPORT)


def _as_typed(folder: Folder, name: str) -> str:
    """From the working directory where it is below that, so a shared page shows no home folder."""
    if not folder.is_local:
        return below(folder.address, name)
    path = Path(folder.path, name)
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _of_search(result: dict[str, Any]) -> dict[str, Any]:
    ended = [trial for trial in result["trials"] if trial["status"] in ENDED]
    parts: dict[str, Any] = {"trials": wording.trial_cells(result["trials"], result["metric"])}
    if len(ended) > 1 and ended[0]["settings"]:
        parts["scatter"] = pictures.scores_by_setting(ended, result["trial"], result["metric"])
        parts["effects"] = {wording.long_name(key): gap for key, gap in effects(ended).items()}
    return parts
