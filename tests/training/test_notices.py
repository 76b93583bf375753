import pytest

from rlcap.training.context import RunContext
from rlcap.training.notices import notices

ALL = "Rounds also train on 12 of the 12 uncaptioned photos."
SOME = (
    "Rounds also train on 6 of the 12 uncaptioned photos. "
    "More rounds, or a higher policy.uncaptioned_ratio, use more."
)
NONE = "With policy.uncaptioned_ratio=0, rounds leave out the 12 uncaptioned photos."


@pytest.mark.parametrize(("ratio", "expected"), [(1, ALL), (0.1, SOME), (0, NONE)])
def test_a_run_says_how_many_uncaptioned_photos_it_uses(tiny, grounded_scene_data, ratio, expected):
    settings = {"data.path": str(grounded_scene_data), "policy.uncaptioned_ratio": ratio}
    schedule = {"schedule.adversarial_epochs": 1, "schedule.generator_epochs": 1}
    said = notices(RunContext(tiny(settings | schedule)), on_this_cpu=True, is_search=False)
    assert [each for each in said if "uncaptioned photos" in each] == [expected]


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        ({"seed": [0, 1]}, NONE),
        ({"policy.uncaptioned_ratio": [0, 1]}, "Rounds also draw on the 12 uncaptioned photos."),
    ],
)
def test_a_search_leaves_them_out_if_no_trial_raises_the_ratio(
    tiny, grounded_scene_data, space, expected
):
    settings = {"data.path": str(grounded_scene_data), "policy.uncaptioned_ratio": 0}
    context = RunContext(tiny(settings | {"search.space": space}))
    said = notices(context, on_this_cpu=True, is_search=True)
    assert [each for each in said if "uncaptioned photos" in each] == [expected]
