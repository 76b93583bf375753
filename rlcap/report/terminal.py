"""A search's table and a run's result, for the terminal."""

from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlcap.report import wording
from rlcap.runtime.printable import printable
from rlcap.storage.folder import Folder, below
from rlcap.storage.migrations import upgrade_result
from rlcap.storage.runs import REPORT, history_of, trial_folder

_EXAMPLES = 4
_SCORES = ("Bleu_1", "Bleu_4", "ROUGE_L", "CIDEr")


def trial_table(trials: list[dict[str, Any]], metric: str) -> Table:
    return cell_table(wording.trial_cells(trials, metric) if trials else [[]])


def cell_table(cells: list[list[str]]) -> Table:
    header, *rows = cells
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        title, is_text = Text(printable(name)), name in ("", "status")
        table.add_column(title, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def print_result(result: dict[str, Any], run: str) -> None:
    result, folder = upgrade_result(result), Folder.at(run)
    best = result["model"]
    if "trials" in result:
        folder = trial_folder(folder, result["trial"])
        Console().print(trial_table(result["trials"], result["trial_metric"]))
    for example, caption in zip(result["examples"][:_EXAMPLES], best["captions"], strict=False):
        reference = " ".join(example["references"][0].split())
        _print(Path(example["path"]).name, f"  model:      {caption}", f"  reference:  {reference}")
    Console().print(cell_table(wording.score_cells(result, _SCORES)))
    _print(wording.verdict(result), wording.decoding_note(result))
    for finding in wording.findings(result, history_of(folder)):
        _print(finding)
    _print(f"Model: {below(run, 'model')}", f"Report: {below(run, REPORT)}")


def print_experiment(result: dict[str, Any], folder: str) -> None:
    Console(width=120).print(cell_table(wording.experiment_cells(result)))
    for example in result["examples"][:_EXAMPLES]:
        _print(Path(example["path"]).name)
        for arm, caption in example["captions"].items():
            _print(f"  {arm + ':':<10}{caption}")
    _print(f"Report: {below(folder, REPORT)}")


def _print(*lines: str) -> None:
    click.echo("\n".join(map(printable, lines)))
