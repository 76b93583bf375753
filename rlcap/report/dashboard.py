"""TensorBoard over a run's curves."""

import logging
import threading
from contextlib import suppress

from tensorboard import program

from rlcap.errors import UserError
from rlcap.runs import RUN
from rlcap.storage import Folder, PathLike


def serve(run: PathLike, port: int | None) -> None:
    folder = Folder.at(run)
    folder.read_manifest(RUN)
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    board = program.TensorBoard()
    # Each epoch has its own events file, and the fast loader is a second server.
    board.configure(
        logdir=folder.path, host="127.0.0.1", port=port, load_fast="false", reload_multifile=True
    )
    try:
        print(board.launch(), flush=True)
    except program.TensorBoardServerException as error:
        raise UserError(f"{error.msg}. Choose another --port.") from None
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
