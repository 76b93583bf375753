from hypothesis import given
from hypothesis import strategies as st

from rlcap.config_files import load_config
from rlcap.training.schedule import Schedule, Stage


@given(
    g=st.floats(0.01, 3),
    d=st.floats(0, 3),
    turn=st.none() | st.integers(1, 9),
    per_epoch=st.integers(1, 30),
)
def test_turns_take_every_step_once_and_in_order(g, d, turn, per_epoch):
    counts = {"generator_epochs": g, "discriminator_epochs": d, "turn_batches": turn}
    schedule = Schedule(load_config({"schedule": counts}), per_epoch)
    turns = [each for epoch in range(3) for each in schedule.turns(epoch)]
    of_g = [step for each in turns for step in each.generator]
    of_d = [step for each in turns for step in each.discriminator]
    pretrained = schedule.pretraining(schedule.lengths[Stage.PRETRAIN_D] - 1).stop
    assert of_g == list(range(3 * max(1, round(g * per_epoch))))
    assert of_d == list(range(pretrained, pretrained + 3 * max(d > 0, round(d * per_epoch))))
    assert len(turns) == 3 if turn is None else max(len(each.generator) for each in turns) <= turn


def test_a_discriminator_that_pays_nothing_is_not_trained():
    for unused in ({"reward.discriminator": 0}, {"schedule.adversarial_epochs": 0}):
        schedule = Schedule(load_config(None, unused), 10)
        assert schedule.lengths[Stage.PRETRAIN_D] == 0
        assert not any(turn.discriminator for turn in schedule.turns(0))
