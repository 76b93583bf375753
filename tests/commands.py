"""Running rlcap's commands."""

import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil
import torch
from click.testing import CliRunner

from rlcap.cli import main


def invoke(*arguments):
    """In this process, which spares importing torch again."""
    return CliRunner().invoke(main, list(map(str, arguments)))


def python(*arguments, under=(), **options):
    """In a process of its own, as a user would."""
    command = [*map(str, under), sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


class Running:
    """A command in the background, to interfere with. No process of it outlives the block."""

    def __init__(self, *arguments, **options):
        self._log, self._seen = tempfile.TemporaryFile("a+"), set()  # noqa: SIM115
        command = [sys.executable, "-m", "rlcap", *map(str, arguments)]
        # A shell has the commands that it puts in the background ignore Ctrl-C.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        self.process = psutil.Popen(command, stdout=self._log, stderr=self._log, **options)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self._log.close()

    def output(self):
        self._log.seek(0)
        return self._log.read()

    def until(self, condition, seconds=300, pause=0.02):
        end = time.monotonic() + seconds
        while not (found := condition()):
            assert self.process.poll() is None, self.output()
            assert time.monotonic() < end, self.output()
            time.sleep(pause)
        return found

    def descendants(self):
        """Those that are alive, of all that were ever seen."""
        with suppress(psutil.NoSuchProcess):
            self._seen |= set(self.process.children(recursive=True))
        return [each for each in self._seen if title_of(each)]

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.process.suspend()  # at this very moment, since listing the others takes a while
        for each in [self.process, *self.descendants()]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()


def title_of(process):
    """Empty once it has ended."""
    try:
        return " ".join(process.cmdline()) if process.is_running() else ""
    except psutil.NoSuchProcess:
        return ""


def assert_same_end(first, second):
    """Two runs have the same networks, optimisers and model, bit for bit."""
    ours, theirs = (torch.load(run / "checkpoint.pt") for run in (first, second))
    for part in ("learner", "discriminator"):
        for state in (ours, theirs):
            del state[part]["optimizer"]["param_groups"]
        torch.testing.assert_close(ours[part], theirs[part], atol=0, rtol=0)
    weights = "model/model.safetensors"
    assert (first / weights).read_bytes() == (second / weights).read_bytes()
