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
    """Runs a command in this process, which saves importing torch again."""
    return CliRunner().invoke(main, list(map(str, arguments)))


def python(*arguments, under=(), **options):
    """Runs Python in a new process. `under` is a command to wrap it in, such as strace."""
    command = [*map(str, under), sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


class Running:
    """Runs a command in the background. The end of the block kills it and all its processes."""

    def __init__(self, *arguments, **options):
        self._log, self._seen = tempfile.TemporaryFile("a+"), set()  # noqa: SIM115
        command = [sys.executable, "-m", "rlcap", *map(str, arguments)]
        # If a shell started pytest in the background, SIGINT is ignored, and children inherit that.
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
        """Waits for a condition. Fails if the command exits first."""
        end = time.monotonic() + seconds
        while not (found := condition()):
            assert self.process.poll() is None, self.output()
            assert time.monotonic() < end, self.output()
            time.sleep(pause)
        return found

    def descendants(self):
        """The live ones, including any that an earlier call saw and that are now orphans."""
        with suppress(psutil.NoSuchProcess):
            self._seen |= set(self.process.children(recursive=True))
        return [each for each in self._seen if title_of(each)]

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self.process.suspend()  # first, because listing the descendants takes a while
        for each in [self.process, *self.descendants()]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()


def title_of(process):
    """The command line of a process, or "" once it has exited."""
    try:
        return " ".join(process.cmdline()) if process.is_running() else ""
    except psutil.NoSuchProcess:
        return ""


def assert_same_end(first, second):
    """Two runs have the same networks, optimisers and exported weights, bit for bit."""
    ours, theirs = (torch.load(run / "checkpoint.pt") for run in (first, second))
    assert ours.keys() == theirs.keys()
    for part in ours.keys() - {"journal"}:  # the history holds timings
        for state in (ours, theirs):
            del state[part]["optimizer"]["param_groups"]
        torch.testing.assert_close(ours[part], theirs[part], atol=0, rtol=0)
    ours, theirs = (
        {file.name: file.read_bytes() for file in run.glob("model/*.safetensors")}
        for run in (first, second)
    )
    assert ours.keys() & {"model.safetensors", "adapter_model.safetensors"}
    assert ours == theirs
