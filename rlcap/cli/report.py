"""`rlcap report` and `rlcap dashboard`."""

import threading
from contextlib import suppress

import click

from rlcap.cli.command import Command
from rlcap.runtime.printable import printable


@click.command(cls=Command)
@click.argument("run")
def report(run: str) -> None:
    """Regenerate a finished run's HTML report, and print its path."""
    from rlcap.report.page import write_report

    click.echo(printable(write_report(run)))


@click.command(cls=Command)
@click.argument("run")
@click.option("--port", type=click.IntRange(0, 65535), help="[default: 6006, or the next free one]")
def dashboard(run: str, port: int | None) -> None:
    """Serve a run's live curves with TensorBoard, on loopback, until Ctrl-C."""
    from rlcap.report.dashboard import tensorboard

    click.echo(tensorboard(run, port))
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
