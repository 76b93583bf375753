"""A search's table and a run's result, for the terminal."""

from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlcap.report.wording import experiment_cells, findings, trial_cells, verdict
from rlcap.storage.folder import below
from rlcap.storage.runs import REPORT

_EXAMPLES = 4
_SCORES = ("Bleu_1", "Bleu_4", "ROUGE_L", "CIDEr")


def trial_table(trials: list[dict[str, Any]], metric: str) -> Table:
    return cell_table(trial_cells(trials, metric) if trials else [[]])


def cell_table(cells: list[list[str]]) -> Table:
    header, *rows = cells
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(name, justify="left" if name == "status" else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def print_result(result: dict[str, Any], run: str) -> None:
    best = result["model"]
    if "trials" in result:
        Console().print(trial_table(result["trials"], result["metric"]))
    for example, caption in zip(result["examples"][:_EXAMPLES], best["captions"], strict=False):
        reference = " ".join(example["references"][0].split())
        click.echo(
            f"{Path(example['path']).name}\n  model:      {caption}\n  reference:  {reference}"
        )
    click.echo("\n" + "  ".join(f"{name} {best[f'val/{name}']:.3f}" for name in _SCORES))
    click.echo("\n".join([verdict(result), *findings(result)]))
    click.echo(f"Model: {below(run, 'model')}\nReport: {below(run, REPORT)}")


def print_experiment(result: dict[str, Any], folder: str) -> None:
    Console(width=120).print(cell_table(experiment_cells(result)))
    for example in result["examples"][:_EXAMPLES]:
        click.echo(Path(example["path"]).name)
        for arm, caption in example["captions"].items():
            click.echo(f"  {arm + ':':<10}{caption}")
    click.echo(f"Report: {below(folder, REPORT)}")
