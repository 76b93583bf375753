import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcap.config.files import load_config
from rlcap.training.schedule import Schedule, Stage


@given(
    g=st.floats(0.01, 3),
    d=st.floats(0, 3),
    turn=st.none() | st.integers(1, 9),
    per_epoch=st.integers(1, 30),
    kind=st.sampled_from(["lstm", "vlm"]),
)
def test_turns_take_every_step_once_and_in_order(g, d, turn, per_epoch, kind):
    counts = {"generator_epochs": g, "discriminator_epochs": d, "turn_batches": turn}
    schedule = Schedule(
        load_config({"schedule": counts, "generator.kind": kind}), 4, 4 * per_epoch - 1
    )
    segments = [each for epoch in range(3) for each in schedule.segments(Stage.ADVERSARIAL, epoch)]
    turns = [each for steps in segments for each in schedule.turns(steps)]
    of_g = [step for each in turns for step in each.generator]
    of_d = [step for each in turns for step in each.discriminator]
    pretrained = schedule.pretraining(schedule.lengths[Stage.PRETRAIN_D] - 1).stop
    assert of_g == list(range(3 * max(1, round(g * per_epoch))))
    assert of_d == list(range(pretrained, pretrained + 3 * max(d > 0, round(d * per_epoch))))
    assert (
        len(turns) == len(segments)
        if turn is None
        else max(len(each.generator) for each in turns) <= turn
    )


def test_a_discriminator_with_no_use_is_not_trained():
    no_rounds = {"schedule.adversarial_epochs": 0}
    assert Schedule(load_config(None, no_rounds), 4, 40).lengths[Stage.PRETRAIN_D]  # it reranks
    for unused in ({"reward.discriminator": 0}, no_rounds | {"decoding.method": "beam"}):
        schedule = Schedule(load_config(None, unused), 4, 40)
        assert schedule.lengths[Stage.PRETRAIN_D] == 0
        assert not any(turn.discriminator for turn in schedule.turns(schedule.policy_steps(0)))


def test_short_epochs_follow_one_another():
    schedule = Schedule(load_config(None, {"schedule.epoch_images": 9}), 4, 400)
    assert [schedule.pretraining(1), schedule.policy_steps(2)] == [range(3, 6), range(6, 9)]


@pytest.mark.parametrize(
    ("settings", "pretraining", "rounds"),
    [
        ({"generator.kind": "vlm"}, 40, 40),
        ({"generator.kind": "lstm"}, 1000, 1000),
        ({"generator.kind": "lstm", "policy.estimator": "monte_carlo"}, 1000, 40),
    ],
)
def test_slow_steps_are_saved_more_often(settings, pretraining, rounds):
    schedule = Schedule(load_config(None, settings), 1, 3000)
    for stage, size in ((Stage.PRETRAIN_G, pretraining), (Stage.ADVERSARIAL, rounds)):
        segments = schedule.segments(stage, 1)
        assert segments[0] == range(3000, 3000 + size)
        assert schedule.segments(stage, 1, done=2 * size) == segments[2:]
