import pytest

from rlcap.config.files import load_config
from rlcap.training.context import RunContext
from rlcap.training.forecast import cpu_seconds
from rlcap.tuning.duration import search_seconds
from rlcap.tuning.space import plan_trials

ROUNDS = "schedule.adversarial_epochs"


@pytest.fixture(scope="module")
def config(token_data):
    return load_config("vlm", {"data.path": str(token_data), "search.trials": None})


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch, two_threads):
    monkeypatch.setattr("timeit.repeat", lambda *args, **options: [1.0])


def search(config, space, **settings):
    settings["space"] = space
    config = load_config(config, {f"search.{key}": value for key, value in settings.items()})
    return search_seconds(RunContext(config), plan_trials(config, {}), 2)


def alone(config, rounds=2):
    return cpu_seconds(RunContext(load_config(config, {ROUNDS: rounds})), 2)


def test_an_epoch_that_trials_share_counts_once(config):
    short, long = alone(config, 1), alone(config, 3)
    assert long.total > short.total
    assert search(config, {ROUNDS: [1, 3]}) == pytest.approx(long.total + short.at_the_end)
    unshared = search(config, {ROUNDS: [1, 3]}, share_stages=False)
    assert unshared == pytest.approx(long.total + short.total)


@pytest.mark.parametrize("method", ["grid", "optuna"])
def test_a_large_search_is_scaled_up(config, method):
    seconds = search(config, {"seed": list(range(500))}, method=method)
    assert seconds == pytest.approx(500 * alone(config).total)


@pytest.mark.parametrize(
    "space", [{"decoding.max_characters": [2, 100]}, {"generator.kind": ["lstm", "vlm"]}]
)
def test_a_trial_that_cannot_start_or_is_an_lstm_adds_nothing(config, space):
    assert search(config, space) == pytest.approx(alone(config).total)
