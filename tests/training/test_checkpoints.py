import pytest
import torch

from rlcap import UserError
from rlcap.distributed.failures import RetryBudget
from rlcap.storage.folder import Folder
from rlcap.training.checkpoints import load_checkpoint, read_state, save_checkpoint, write_state


def test_a_checkpoint_with_a_flipped_bit_never_loads_as_another_state(tmp_path):
    folder, state = Folder.at(tmp_path), {"weights": torch.arange(9.0), "updates": 7}
    write_state(folder, "whole", state)
    content, refused = folder.read("whole"), 0
    for place in range(len(content)):
        damaged = bytearray(content)
        damaged[place] ^= 4
        (tmp_path / "damaged").write_bytes(damaged)
        if found := read_state(folder, "damaged"):
            torch.testing.assert_close(found, state, atol=0, rtol=0)
        refused += not found
    assert refused > len(content) / 4


def test_loading_falls_back_to_the_previous_checkpoint(tmp_path):
    def damage(name):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])

    folder = Folder.at(tmp_path)
    assert load_checkpoint(folder) is None
    for epoch in range(4):
        save_checkpoint(folder, {"epoch": epoch})
    assert (load_checkpoint(folder), len(folder.names())) == ({"epoch": 3}, 2)
    for _ in range(2):
        damage("checkpoint.pt")
        assert load_checkpoint(folder) == {"epoch": 2}
        save_checkpoint(folder, {"epoch": 3})
    damage("checkpoint.pt")
    damage("checkpoint.previous.pt")
    with pytest.raises(UserError, match="no whole checkpoint"):
        load_checkpoint(folder)
    assert len(folder.names()) == 2


def test_the_retry_budget_ends_a_run_after_five_failures_in_one_epoch():
    retries = RetryBudget()
    for epochs in [0, 0, 0, 0, 1, 2, 2, 2, 2]:
        retries.record_failure(epochs)
    with pytest.raises(UserError, match="5 times in epoch 3"):
        retries.record_failure(2)
