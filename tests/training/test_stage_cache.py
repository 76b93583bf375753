import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rlcap
from rlcap.config.files import fields, load_config, settings_of
from rlcap.training.context import RunContext
from rlcap.training.stage_cache import (
    RewardCodeWatcher,
    StageCache,
    branch_points,
    cached_epochs,
    epoch_keys,
    hash_sources,
)

# The first of the tiny run's epochs that a setting changes: 2 of G, 1 of D, and 2 rounds.
FIRST_CHANGED = {"discriminator": 2, "policy": 3, "policy.temperature": 2, "reward": 3}
FIRST_CHANGED |= {f"schedule.{n}": 3 for n in ("generator_epochs", "discriminator_epochs")}
FIRST_CHANGED |= {"schedule.turn_batches": 3, "decoding.method": 5, "resources": 5, "search": 5}
FIRST_CHANGED |= {"schedule.generator_pretrain_epochs": 2, "schedule.adversarial_epochs": 5}
FIRST_CHANGED |= {"schedule.discriminator_pretrain_epochs": 3}
FIRST_CHANGED |= {"decoding.candidates": 5, "decoding.samples": 5}
OTHER_VALUES = {
    "precision": "float32",
    "generator.kind": "auto",
    "generator.prompt": "Describe it.",
    "discriminator.filters": {2: 8},
    "discriminator.max_accuracy": 0.9,
    "policy.estimator": "ppo",
    "reward.function": "json:loads",
    "reward.match_centering": 0.5,
    "validation.metric": "Bleu_4",
    "decoding.method": "beam",
    "decoding.ban": ["red"],
    "decoding.max_characters": 50,
    "search.space": {"seed": [1]},
    "search.method": "grid",
}


@pytest.mark.parametrize(
    "key", [key for key, _ in fields() if not key.startswith(("data.", "start_from", "cache"))]
)
def test_a_setting_misses_the_cache_from_the_first_epoch_that_it_affects(tiny, key):
    value = settings_of(tiny())[key]
    other = OTHER_VALUES.get(key) or (not value if isinstance(value, bool) else 2 * (value or 1))
    before, after = (epoch_keys(RunContext(tiny(change))) for change in ({}, {key: other}))
    shared = FIRST_CHANGED.get(key, FIRST_CHANGED.get(key.partition(".")[0], 0))
    assert set(before) & set(after) == set(before[:shared])


def test_other_data_miss_the_cache_and_a_moved_dataset_does_not(tiny, scene_photos, tmp_path):
    table = (scene_photos / "captions.csv").read_text()
    keys = []
    for name, text in (("moved", table), ("edited", table.replace("large", "big", 1))):
        (tmp_path / f"{name}.csv").write_text(text)
        options = {"images": scene_photos, "encoder": "resnet18.a1_in1k"}
        rlcap.prepare(tmp_path / f"{name}.csv", tmp_path / name, **options)
        keys.append(epoch_keys(RunContext(tiny({"data.path": str(tmp_path / name)}))))
    assert keys[0] == epoch_keys(RunContext(tiny()))
    assert not set(keys[0]) & set(keys[1])


def test_one_trial_trains_an_entry_while_another_waits_and_a_damaged_one_is_replaced(
    tiny, tmp_path
):
    config = tiny({"cache": str(tmp_path)})
    first, second = (StageCache(RunContext(config), branch_points(config, {})) for _ in range(2))
    assert first.load_or_claim(0) is None
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(second.load_or_claim, 0)
        first.offer(1, {"epochs": 1})
        threading.Event().wait(0.2)
        assert not waiting.done()
        first.offer(2, {"epochs": 2})
        assert waiting.result(10) == {"epochs": 2}

    [entry] = tmp_path.glob("*.pt")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert second.load_or_claim(0) is None
    second.offer(2, {"epochs": "again"})
    assert first.load_or_claim(0) == {"epochs": "again"}


def test_a_pruned_trial_stores_its_epochs_for_the_next_trial(tiny, tmp_path):
    config = tiny({"cache": str(tmp_path)})
    pruned, other = (StageCache(RunContext(config), branch_points(config, {})) for _ in range(2))
    assert pruned.load_or_claim(0) is None
    pruned.offer(1, {"epochs": 1})
    pruned.release()
    assert other.load_or_claim(0) == {"epochs": 1}


def test_the_cached_epochs_are_those_of_the_furthest_entry_that_fits_the_run(tiny, tmp_path):
    config = tiny({"cache": str(tmp_path)})
    assert cached_epochs(RunContext(config)) == 0
    cache = StageCache(RunContext(config), branch_points(config, {}))
    for done in (2, 3):  # the ends of G's and of D's pre-training
        assert cache.load_or_claim(done - 1) is None
        cache.offer(done, {"epochs": done})
    others = {}, {"discriminator.dropout": 0.125}, {"seed": 7}, {"cache": None}
    contexts = (RunContext(load_config(config, changes)) for changes in others)
    assert list(map(cached_epochs, contexts)) == [3, 2, 0, 0]


def test_editing_a_module_that_the_reward_imports_misses_the_adversarial_epochs(
    tiny, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "cached_reward.py").write_text("from cached_helper import reward")
    config, keys = tiny({"reward.function": "cached_reward:reward"}), []
    for text in ("reward = min", "reward = max"):
        (tmp_path / "cached_helper.py").write_text(text)
        keys.append(epoch_keys(RunContext(config)))
    assert [before == after for before, after in zip(*keys, strict=True)] == [1, 1, 1, 0, 0]


def test_an_edit_of_the_reward_during_a_search_turns_the_cache_off(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    config = load_config({"cache": "cache", "reward.function": "watched_reward:reward"})
    watcher, caches = RewardCodeWatcher(), []
    for function in ("min", "min", "max", "min"):
        (tmp_path / "watched_reward.py").write_text(f"reward = {function}")
        caches.append(watcher.checked(config).cache)
    assert caches == ["cache", "cache", None, None]


def test_the_code_hash_covers_files_at_any_depth(tmp_path):
    (file := tmp_path / "generators/lstm/cell.py").parent.mkdir(parents=True)
    hashes = set()
    for text in ("size = 1", "size = 2"):
        file.write_text(text)
        hashes.add(hash_sources(tmp_path))
    file.rename(file.with_name("other.py"))
    assert len(hashes | {hash_sources(tmp_path)}) == 3
