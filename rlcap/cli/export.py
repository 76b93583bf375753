"""`rlcap export`."""

import json

import click

from rlcap.cli.command import Command, json_option
from rlcap.runtime.printable import printable


@click.command(cls=Command)
@click.argument("model")
@click.option("--out", required=True, metavar="DIR", help="A new folder, or an earlier export.")
@click.option("--data", metavar="DATA", help="Score the export's decoding on this, for its card.")
@click.option("--split", default="test", show_default=True, help="The split of DATA to score.")
@json_option
def export(model: str, out: str, data: str | None, split: str, as_json: bool) -> None:
    """Write a pre-trained generator as a folder that plain transformers loads."""
    from rlcap.api import exporting
    from rlcap.report.model_card import ExportSummary

    result = exporting.export(model, out, data=data, split=split)
    if as_json:
        click.echo(json.dumps(result, indent=2))
        return
    summary = ExportSummary(**result)
    lines = [
        f"Exported to {out}. Its README.md shows how to call it.",
        *([summary.describe_square()] if summary.square else []),
        f"The base model's licence is {summary.license or 'unknown'}.",
        f"The export decodes by {summary.decoding}.",
        summary.describe_scores(),
        "It leaves behind:",
        *(f"  {each}" for each in summary.left_behind),
    ]
    click.echo("\n".join(map(printable, lines)))
