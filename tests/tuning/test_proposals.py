import re

import pytest

from rlcap import UserError
from rlcap.config.files import load_config
from rlcap.storage.folder import Folder
from rlcap.tuning.proposals import OptunaProposals
from rlcap.tuning.space import plan_trials


def optuna_proposals(folder, space, trials):
    config = load_config({"search": {"space": space, "trials": trials, "method": "optuna"}})
    return OptunaProposals(plan_trials(config, {}), config.seed, Folder.at(folder))


def test_optuna_converges_on_the_best_value_across_a_resume(tmp_path):
    space = {
        "generator.dropout": {"low": 0, "high": 0.9},
        "discriminator.filters": [{1: 2}, {2: 2}],
    }

    def error(choice):
        return abs(choice["generator.dropout"] - 0.7)

    seen = []
    for stop in (15, 40):
        proposals = optuna_proposals(tmp_path, space, 40)
        assert proposals.choices == seen
        for number in proposals:
            proposals.tell(number, -error(proposals.choices[number - 1]))
            if number == stop:
                break
        seen = list(proposals.choices)
    assert sum(map(error, seen[-10:])) < 0.6 * sum(map(error, seen[:10]))


def test_optuna_repeats_no_trial(tmp_path):
    proposals = optuna_proposals(
        tmp_path, {"seed": [1, 2], "batch_size": {"low": 4, "high": 6}}, 50
    )
    for number in proposals:
        proposals.tell(number, proposals.choices[number - 1]["seed"])
    assert sorted(tuple(choice.values()) for choice in proposals.choices) == [
        (seed, size) for seed in (1, 2) for size in (4, 5, 6)
    ]


@pytest.mark.parametrize(
    ("stored", "problem"),
    [
        ({}, "its content is {}"),
        ([{"seed": "one"}], "0.seed is 'one'"),
        ([{}], "0.seed is missing"),
        ([{"seed": 7}], "0.seed is 7, outside search.space"),
        ([{"seed": 0.5}], "0.seed is 0.5, outside search.space"),
    ],
)
def test_damaged_stored_proposals_are_refused(tmp_path, stored, problem):
    Folder.at(tmp_path).write_json("proposed.json", stored)
    with pytest.raises(UserError, match=re.escape(f"proposed.json is damaged: {problem}")):
        optuna_proposals(tmp_path, {"seed": [1, 2]}, 2)
