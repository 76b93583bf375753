import pytest

from rlcap.config.files import load_config
from rlcap.storage.folder import Folder
from rlcap.storage.runs import PRUNED, RESULT, ended_trials, trial_folder
from rlcap.training.context import RunContext
from rlcap.training.forecast import Cost, cpu_seconds
from rlcap.tuning.duration import search_seconds
from rlcap.tuning.space import plan_trials

ROUNDS = "schedule.adversarial_epochs"

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.fixture(scope="module")
def config(token_data):
    return load_config("vlm", {"data.path": str(token_data), "search.trials": None})


@pytest.fixture
def search(config, tmp_path):
    def seconds(space, **settings):
        settings["space"] = space
        searched = load_config(config, {f"search.{key}": v for key, v in settings.items()})
        trials = plan_trials(searched, {})
        return search_seconds(RunContext(searched), trials, 2, ended_trials(Folder.at(tmp_path)))

    return seconds


def alone(config, rounds=2):
    return cpu_seconds(RunContext(load_config(config, {ROUNDS: rounds})), 2)


def test_an_epoch_that_trials_share_counts_once(config, search):
    short, long = alone(config, 1), alone(config, 3)
    assert long.after(0) > short.after(0)
    assert search({ROUNDS: [1, 3]}) == pytest.approx(long.after(0) + short.at_the_end)
    unshared = search({ROUNDS: [1, 3]}, share_stages=False)
    assert unshared == pytest.approx(long.after(0) + short.after(0))


@pytest.mark.parametrize("method", ["grid", "optuna"])
def test_a_large_search_is_scaled_up(config, search, method):
    seconds = search({"seed": list(range(500))}, method=method)
    assert seconds == pytest.approx(500 * alone(config).after(0))


@pytest.mark.parametrize(
    "space", [{"decoding.max_characters": [2, 100]}, {"generator.kind": ["lstm", "vlm"]}]
)
def test_a_trial_that_cannot_start_or_is_an_lstm_adds_nothing(config, search, space):
    assert search(space) == pytest.approx(alone(config).after(0))


@pytest.mark.parametrize("marker", [RESULT, PRUNED])
def test_a_resumed_search_leaves_out_the_trials_that_have_ended(config, search, tmp_path, marker):
    run = Folder.at(tmp_path)
    trial_folder(run, 1).write("checkpoint.pt", b"")
    trial_folder(run, 2).write(marker, b"")
    assert search({ROUNDS: [1, 3]}, method="grid") == pytest.approx(alone(config, 1).after(0))
    by_optuna = search({"seed": list(range(5))}, method="optuna")
    assert by_optuna == pytest.approx(4 * alone(config).after(0))


def test_a_resumed_run_leaves_out_its_finished_epochs():
    assert Cost([1, 2, 4], at_the_end=8).after(2) == 12
