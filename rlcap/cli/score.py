import click

from rlcap.cli.command import Command


@click.command(cls=Command)
def score() -> None:
    raise NotImplementedError
