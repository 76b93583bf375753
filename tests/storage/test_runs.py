from rlcap.config.files import origin_of
from rlcap.storage.runs import settings_to_keep

STORED = {"format_version": 2, "command": "train", "named": "quick", "given": ["seed"]}
STORED |= {"seed": 1, "batch_size": 7, "min_count": 2, "data.source": "scenes"}


def kept(config, overrides):
    return settings_to_keep(STORED, origin_of(config, overrides)).keys() & {*list(STORED)[4:]}


def test_a_resumed_run_keeps_only_its_original_defaults():
    assert kept("quick", {}) == {"batch_size", "min_count"}
    assert kept("quick", {"min_count": 3}) == {"batch_size"}


def test_resuming_with_another_config_keeps_no_stored_value():
    assert kept("paper", {}) == kept(None, {}) == set()
