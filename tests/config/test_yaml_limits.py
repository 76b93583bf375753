import pytest

from rlcap.config.files import load_config
from tests.commands import invoke


def nested(first, repeat):
    """Ten anchors, each of which repeats the one before it nine times."""
    levels = (f"&a{n} " + repeat.format(",".join([f"*a{n - 1}"] * 9)) for n in range(1, 11))
    return f"{{seed: [&a0 {first}, {', '.join(levels)}]}}"


CHAIN = ", ".join(f"&a{n + 1} [*a{n}]" for n in range(30))
SPACES = {
    "aliases": (nested("[1]", "[{}]"), "aliases expand"),
    "merge keys": (nested("{k: 1}", "{{<<: [{}]}}"), "aliases expand"),
    "long text": (f"{{seed: [&a {'x' * 9000}{', *a' * 99}]}}", "aliases expand"),
    "brackets": ("[" * 5000 + "]" * 5000, "nested over 20"),
    "alias chain": (f"{{seed: [&a0 1, {CHAIN}]}}", "nested over 20"),
    "cycle": ("&a {seed: [*a]}", "contains it"),
    "merge cycle": ("&a {<<: *a}", "contains it"),
    "decimal": (f"{{seed: [{'9' * 5000}]}}", "over 80 digits"),
    "hexadecimal": (f"{{seed: [0x{'f' * 5000}]}}", "over 80 digits"),
    "base 60": (f"{{seed: [1{':59' * 5000}]}}", "over 80 digits"),
    "wrong tag": ("{seed: [!!bool 2]}", "not valid YAML"),
    "wrong date": ("{seed: [!!timestamp 2]}", "not valid YAML"),
}


@pytest.mark.parametrize("in_file", [True, False], ids=["file", "override"])
@pytest.mark.parametrize("name", SPACES)
def test_yaml_that_would_exhaust_time_or_memory_is_refused(name, in_file, tmp_path):
    space, message = SPACES[name]
    (file := tmp_path / "a.yaml").write_text(f"search:\n  space: {space}")
    done = invoke("tune", file if in_file else f"search.space={space}", "--out", tmp_path / "run")
    assert (done.exit_code, message in done.stderr) == (2, True), done.output
    assert len(done.stderr) < 500


@pytest.mark.parametrize(
    "setting",
    [
        "schedule.adversarial_epochs=1000000000",
        "schedule.generator_epochs=1.0e+30",
        f"generator.hidden={2**70}",
        f"discriminator.filters={{{2**70}: 1}}",
        f"seed='{'9' * 999}'",
    ],
    ids=lambda setting: setting[:24],
)
def test_a_huge_number_is_refused(setting, tmp_path):
    done = invoke("train", setting, "--out", tmp_path)
    assert done.exit_code == 2
    assert f"{setting.partition('=')[0]} is too large" in done.stderr


def test_ordinary_anchors_and_merge_keys_work(tmp_path):
    (file := tmp_path / "a.yaml").write_text(
        "pretraining: &rates {learning_rate: 0.5, weight_decay: 0}\n"
        "policy: {<<: *rates, weight_decay: 1}\n"
        "search: {space: {seed: &values [2, 3], batch_size: *values}}"
    )
    config = load_config(file)
    assert (config.policy.learning_rate, config.policy.weight_decay) == (0.5, 1)
    assert config.search.space == {"seed": [2, 3], "batch_size": [2, 3]}
