"""Serves a run's curves with TensorBoard."""

import logging
import threading
import time
from contextlib import suppress
from tempfile import TemporaryDirectory

from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.formats import RUN
from rlcap.storage.runs import EVENTS

_REFRESH_SECONDS = 10
_MAX_EPOCHS = 1000  # with pictures and captions; by default TensorBoard keeps ten of them


def tensorboard(run: PathLike, port: int | None = None) -> str:
    """Serves on loopback for as long as this process lives. Returns the address."""
    from tensorboard import program  # slow to import, and most runs do not need it

    folder = Folder.at(run)
    folder.read_manifest(RUN)
    for name in ("werkzeug", "tensorboard"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logdir = folder.path
    if not folder.is_local:
        logdir = (copy := TemporaryDirectory(prefix="rlcap-")).name
        threading.Thread(target=_mirror_events, args=(folder, copy), daemon=True).start()
    board = program.TensorBoard()
    # Each epoch has its own events file, and the fast loader would start a second server.
    board.configure(
        logdir=logdir,
        host="127.0.0.1",
        port=port,
        load_fast="false",
        reload_multifile=True,
        samples_per_plugin={"images": _MAX_EPOCHS, "text": _MAX_EPOCHS},
    )
    try:
        return board.launch()
    except program.TensorBoardServerException as error:
        raise UserError(f"{error.msg}. Choose another --port.") from None


def _mirror_events(run: Folder, copy: TemporaryDirectory[str]) -> None:
    """Copies a remote run's events files as they appear. They never change."""
    while True:
        with suppress(OSError):  # the next round tries again
            for part in [EVENTS, *(f"trials/{n}/{EVENTS}" for n in (run / "trials").names())]:
                source, target = run / part, Folder.at(copy.name) / part
                for name in source.names() - target.names():
                    target.write(name, source.read(name))
        time.sleep(_REFRESH_SECONDS)
