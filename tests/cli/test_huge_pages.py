from pathlib import Path

import pytest

from tests.commands import python

# Runs `train` up to the training, and prints how many mappings a large tensor marks for huge pages.
MARKED_MAPPINGS = """
import sys, types
from pathlib import Path
from rlcap.cli import main

def marked():
    lines = Path("/proc/self/smaps").read_text().splitlines()
    return sum(line.startswith("VmFlags") and "hg" in line.split() for line in lines)

def train(*arguments, **options):
    import torch

    before = marked()
    tensor = torch.empty(2**24)
    print(marked() - before)
    sys.exit()

sys.modules["rlcap.api.training"] = types.SimpleNamespace(train=train)
main(["train", "quick", "--out", "unused"])
"""


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no transparent huge pages"
)
@pytest.mark.parametrize(("users_choice", "marked"), [(None, 1), ("0", 0)])
def test_training_asks_for_huge_pages_unless_the_user_declines(monkeypatch, users_choice, marked):
    monkeypatch.delenv("THP_MEM_ALLOC_ENABLE", raising=False)  # an earlier command may have set it
    if users_choice:
        monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", users_choice)
    done = python("-c", MARKED_MAPPINGS)
    assert done.stdout == f"{marked}\n", done.stderr
