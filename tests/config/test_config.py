import math
from pathlib import Path

import pytest

from rlcap import UserError
from rlcap.config.files import dump_config, load_config, parse_overrides
from rlcap.config.reference import reference
from rlcap.config.settings import Config
from rlcap.tuning.space import plan_trials

CLEAN = "seed: 3\npolicy:\n  learning_rate: 0.001\ndata:\n  source: Fotos/Küche\n"


def trials_of(config, overrides=None):
    return plan_trials(config, overrides or {}).choices


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("0.001", "1e-3").replace("3\np", "'3'  # lucky\n\nreward:\np").encode(),
        "---\nseed: 3\npolicy.learning_rate: .001\ndata: {source: Fotos/Küche}".encode(),
    ],
)
def test_encodings_line_endings_and_yaml_styles_give_the_same_config(content, tmp_path):
    (tmp_path / "a.yaml").write_bytes(content)
    expected = {"seed": 3, "policy": {"learning_rate": 0.001}, "data": {"source": "Fotos/Küche"}}
    assert load_config(tmp_path / "a.yaml") == Config(**expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"shedule: {adversarial_epochs: 1}", r"no setting shedule\. Did you mean schedule\?"),
        (b"hidden: 4", r"Did you mean generator\.hidden\?"),
        (b"generator: {dropout: 1.5}", r"generator\.dropout is 1\.5"),
        (b"generator: {layers: yes}", r"generator\.layers is True"),
        (b"policy:\n  learning_rate: 0,001", "policy.learning_rate is '0,001'"),
        (b"policy: {samples: 1}", "leave_one_out needs at least 2"),
        (b"policy: fast", "policy is a section"),
        (b"seed: 1\nseed: 2", "seed is repeated[^:]*line 2"),
        (b"policy.samples: 2\npolicy: {samples: 3}", "policy.samples is set twice"),
        (b"policy:\n\tsamples: 2", "not valid YAML"),
        (b"seed=1", "is not a config"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (b"#" * 200_000, "over 100,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_the_file_and_the_mistake(content, message, tmp_path):
    (tmp_path / "a.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message) as error:
        load_config(tmp_path / "a.yaml")
    assert "a.yaml" in str(error.value)


def test_overrides_are_yaml_and_replace_only_their_key():
    overrides = parse_overrides(["generator.hidden=64", "discriminator.filters={2: 5}"])
    config = load_config("quick", overrides)
    assert (config.generator.hidden, config.generator.embedding) == (64, 128)
    assert config.discriminator.filters == {2: 5}


@pytest.mark.parametrize("name", ["quick", "flickr8k", "coco", "paper"])
def test_named_configs_can_be_saved_and_search_every_epoch_count(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config(name)
    Path("saved.yaml").write_text(dump_config(config))
    assert load_config("saved.yaml") == config
    trials = trials_of(config)
    assert len({str(trial) for trial in trials}) == config.search.trials >= 4
    counts = [f"schedule.{name}" for name in type(config.schedule).model_fields if "epochs" in name]
    assert all(len({trial[key] for trial in trials}) > 1 for key in counts)


def test_a_grid_has_every_combination_without_the_overridden_keys():
    space = {"seed": [1, 2], "policy.samples": [3, 4], "batch_size": [5, 6]}
    trials = trials_of(load_config({"search": {"space": space}}), {"policy": {"samples": 9}})
    assert trials == [{"seed": seed, "batch_size": size} for seed in (1, 2) for size in (5, 6)]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({}, "nothing to search"),
        ({"seed": []}, "has no values"),
        ({"sed": [1]}, "Did you mean seed"),
        ({"batch_size": [8, 0]}, "batch_size is 0"),
        ({"seed": {"low": 1, "top": 2}}, "neither a list nor a range"),
        ({"seed": {"low": 2, "high": 1}}, "low below high"),
        ({"seed": {"low": 0, "high": 9, "log": True}}, "above 0"),
        ({"precision": {"low": "auto", "high": "float32"}}, "two numbers"),
        ({"generator.dropout": {"low": 0, "high": 2}}, "dropout is 2"),
        ({"generator.dropout": {"low": 0, "high": 0.5}}, "Set search.trials"),
        ({"seed": {"low": 0, "high": 10**30}}, "too wide"),
        ({"seed": {"low": 0, "high": 10**12}}, "at most 10,000 trials"),
        ({"schedule.adversarial_epochs": {"low": 1, "high": 10**9}}, "too large"),
        ({"data.encoder": ["vgg16"]}, "cannot differ"),
        ({key: list(range(2, 50)) for key in ("seed", "batch_size", "min_count")}, "at most"),
    ],
)
def test_a_wrong_search_space_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        trials_of(load_config({"search": {"space": space}}))


def test_random_trials_cover_each_range_evenly():
    space = {
        "policy.learning_rate": {"low": "1e-5", "high": "1e-1", "log": True},
        "batch_size": {"low": 2, "high": 12, "log": True},
        "seed": {"low": 1, "high": 2},
    }
    trials = trials_of(load_config({"search": {"space": space, "trials": 8}}))
    rates, sizes, seeds = (sorted(trial[key] for trial in trials) for key in space)
    assert [int(2 * math.log10(rate) + 10) for rate in rates] == list(range(8))
    assert len(set(sizes) & set(range(2, 13))) == 8
    assert seeds == [1] * 4 + [2] * 4


def test_the_reference_page_is_current():
    page = (Path(__file__).parents[2] / "docs/config.md").read_text()
    assert page == reference(), "run: python -m rlcap.config.reference > docs/config.md"
