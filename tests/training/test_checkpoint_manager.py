import pytest

from rlcap.storage.folder import Folder
from rlcap.training.checkpoint_manager import CheckpointManager
from rlcap.training.context import RunContext
from rlcap.training.schedule import Stage


@pytest.mark.parametrize(
    ("pretraining", "adversarial", "model", "pretrained"),
    [([1, 3, 2], [2], 1, 1), ([3, 3, 2], [3], 1, 1), ([1, 2, 2], [3, 3], 3, 2)],
)
def test_the_best_epoch_is_kept_and_only_pretraining_wins_a_tie(
    tiny, tmp_path, pretraining, adversarial, model, pretrained
):
    manager = CheckpointManager(Folder.at(tmp_path), RunContext(tiny()))
    for index, score in enumerate([*pretraining, *adversarial]):
        stage = Stage.PRETRAIN_G if index < len(pretraining) else Stage.ADVERSARIAL
        manager.add_epoch({"stage": stage, "index": index, "val/CIDEr": score}, [], b"G", None)
    kept = {name: best["record"]["index"] for name, best in manager.get_state()["best"].items()}
    assert kept == {"model": model, "pretrained": pretrained}
