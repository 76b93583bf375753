"""Running rlcap's commands."""

import subprocess
import sys

from click.testing import CliRunner

from rlcap.cli import main


def invoke(*arguments):
    """In this process, which spares importing torch again."""
    return CliRunner().invoke(main, list(map(str, arguments)))


def python(*arguments, under=(), **options):
    """In a process of its own, as a user would."""
    command = [*map(str, under), sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
