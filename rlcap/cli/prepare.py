import click

from rlcap.cli.command import Command


@click.command(cls=Command)
def prepare() -> None:
    raise NotImplementedError
