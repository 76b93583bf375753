"""TensorBoard over a run's curves."""

import logging

from rlcap.errors import UserError
from rlcap.runs import RUN
from rlcap.storage import Folder, PathLike


def tensorboard(run: PathLike, port: int | None = None) -> str:
    """Serves on loopback for as long as this process lives. Returns the address."""
    from tensorboard import program  # slow to import, and most runs do without

    folder = Folder.at(run)
    folder.read_manifest(RUN)
    for name in ("werkzeug", "tensorboard"):
        logging.getLogger(name).setLevel(logging.ERROR)
    board = program.TensorBoard()
    # Each epoch has its own events file, and the fast loader is a second server.
    board.configure(
        logdir=folder.path, host="127.0.0.1", port=port, load_fast="false", reload_multifile=True
    )
    try:
        return board.launch()
    except program.TensorBoardServerException as error:
        raise UserError(f"{error.msg}. Choose another --port.") from None
