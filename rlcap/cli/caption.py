"""`rlcap caption`."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from rlcap.cli.command import Command, address_option, decoding_options, json_option
from rlcap.report import caption_rows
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
@click.option(
    "--out",
    metavar="FILE",
    help="Write a .csv, .json or .jsonl file. A later call resumes, and captions only the photos "
    "that are new or have changed.",
)
@address_option
def caption(
    model: str,
    paths: tuple[str, ...],
    as_json: bool,
    as_csv: bool,
    out: str | None,
    address: str | None,
    **options: Any,
) -> None:
    """Caption photos, or all the photos in folders, tar files and Parquet files.

    MODEL is a run's model folder, or an untrained vision-language model such as smolvlm.
    A photo that cannot be read is reported and skipped, and the exit status is then 2.
    """
    from rlcap.runtime.memory import keep_freed_memory

    if as_csv and (as_json or out is not None):
        raise UserError(f"Choose one of {'--json' if as_json else '--out'} and --csv.")
    if address and out is None:
        raise UserError("Captioning on a cluster writes a file. Add --out FILE.")
    keep_freed_memory()
    if out is None:
        skipped = _print_captions(model, paths, as_json, as_csv, **options)
    else:
        from rlcap.api.library import caption_library

        counts = caption_library(model, paths, out, address=address, **options)
        skipped = counts["skipped"]
        say(f"Wrote the captions of {counts['photos'] - skipped:,} photos to {out}")
        if as_json:
            click.echo(json.dumps(counts))
    if skipped:
        raise UserError(f"{skipped:,} of the photos could not be read or captioned. See above.")


def _print_captions(
    model: str,
    paths: tuple[str, ...],
    as_json: bool,
    as_csv: bool,
    device: str | None,
    **decoding: Any,
) -> int:
    """Returns how many photos were skipped. Plain text has no confidence, which saves time."""
    from rlcap.data.photo_listing import list_photos

    photos, skipped = list(list_photos(paths)), 0
    from rlcap.api.captioner import Captioner

    def skip(error: Exception) -> None:
        nonlocal skipped
        skipped += 1
        say(printable(f"Skipped {error}"))

    def rows(described: Iterator[Any]) -> Iterator[caption_rows.Row]:
        for photo, text, confidence, error in described:
            if error:
                skip(error)
            elif as_csv and sys.stdout.isatty():
                yield caption_rows.Row(printable(str(photo)), printable(text), confidence)
            else:
                yield caption_rows.Row(str(photo), text, confidence)

    captioner = Captioner.load(model, device)
    if as_json or as_csv:
        write = caption_rows.as_json if as_json else caption_rows.as_csv
        for piece in write(rows(captioner.describe(photos, **decoding))):
            print(piece, end="", flush=True)
        return skipped
    for photo, outcome in captioner.stream(photos, **decoding):
        if isinstance(outcome, str):
            click.echo(f"{printable(str(photo))}\t{printable(outcome)}")
        else:
            skip(outcome)
    return skipped
