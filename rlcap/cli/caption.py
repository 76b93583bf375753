"""`rlcap caption`."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from rlcap.cli.command import Command, decoding_options, json_option
from rlcap.report.spreadsheets import as_text
from rlcap.runtime.console import printable, say
from rlcap.runtime.errors import UserError


@click.command(cls=Command)
@click.argument("model")
@click.argument("paths", nargs=-1, required=True, type=click.Path(), metavar="PATH...")
@decoding_options
@click.option("--count", type=int, help="Distinct captions for each photo, the best first.")
@click.option("--device", help="Such as cpu or cuda:1.  [default: a GPU if there is one]")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print a table with a header.")
def caption(
    model: str,
    paths: tuple[str, ...],
    device: str | None,
    as_json: bool,
    as_csv: bool,
    **decoding: Any,
) -> None:
    """Caption photos, or all the photos in folders, tar files and Parquet files.

    MODEL is a run's model folder, or an untrained vision-language model such as smolvlm.
    A photo that cannot be read is reported and skipped, and the exit status is then 2.
    """
    from rlcap.data.photo_listing import list_photos

    if as_json and as_csv:
        raise UserError("Choose one of --json and --csv.")
    photos, unsupported = list_photos(paths)
    if unsupported:
        names = "".join(f"\n  {printable(str(file))}" for file in unsupported)
        say(f"Pictures in formats that rlcap does not read, skipped ({len(unsupported):,}):{names}")
    if not photos:
        advice = "Save the pictures as JPEG or PNG" if unsupported else "Check the path"
        raise UserError(f"There are no photos in {', '.join(paths)}. {advice}.")
    from rlcap.api.captioner import Captioner
    from rlcap.runtime.memory import keep_freed_memory

    keep_freed_memory()
    outcomes, broken = Captioner.load(model, device).stream(photos, **decoding), []

    def captioned() -> Iterator[tuple[str, str]]:
        for photo, outcome in outcomes:
            if isinstance(outcome, str):
                yield str(photo), outcome
            else:
                broken.append(photo)
                say(printable(f"Skipped {outcome}"))

    (_print_json if as_json else _print_csv if as_csv else _print_text)(captioned())
    if broken:
        raise UserError(f"{len(broken):,} of the photos could not be read. They are listed above.")


def _print_text(rows: Iterable[tuple[str, str]]) -> None:
    for image, text in rows:
        click.echo(f"{printable(image)}\t{printable(text)}")


def _print_json(rows: Iterable[tuple[str, str]]) -> None:
    click.echo("[", nl=False)
    for index, (image, text) in enumerate(rows):
        entry = json.dumps({"image": image, "caption": text})
        click.echo(f"{',' if index else ''}\n {entry}", nl=False)
    click.echo("\n]")


def _print_csv(rows: Iterable[tuple[str, str]]) -> None:
    table = csv.writer(sys.stdout)
    table.writerow(["image", "caption"])
    for image, text in rows:
        cells = as_text([click.format_filename(image), text])
        table.writerow(map(printable, cells) if sys.stdout.isatty() else cells)
