import subprocess
import sys

import torch

from rlcap_envs import CaptionEpisodes


def total(images, captions):
    return 100.0 * images + captions.sum(dim=1)


def test_episodes_end_at_the_end_token_or_the_limit_and_are_rewarded_only_then():
    episodes = CaptionEpisodes(torch.tensor([1, 2, 3]), total, max_length=2)
    ended = episodes.step(torch.arange(3), torch.tensor([0, 4, 5]))
    assert ended.tolist() == [True, False, False]
    assert episodes.rewards().tolist() == [100, 0, 0]

    assert episodes.step(torch.tensor([1, 2]), torch.tensor([0, 6])).all()
    assert episodes.tokens.tolist() == [[0, 0], [4, 0], [5, 6]]
    assert episodes.lengths.tolist() == [1, 2, 2]
    assert episodes.rewards().tolist() == [100, 204, 311]


def test_restart_clears_only_the_given_episodes():
    episodes = CaptionEpisodes(torch.tensor([1, 2]), total, max_length=1, end_token=9)
    episodes.step(torch.arange(2), torch.tensor([3, 4]))
    episodes.restart(torch.tensor([0]), torch.tensor([7]))
    assert episodes.images.tolist() == [7, 2]
    assert episodes.tokens.tolist() == [[9], [4]]
    assert episodes.rewards().tolist() == [0, 204]


def test_the_environment_and_captioning_import_no_ray():
    script = """if True:
        import sys
        import rlcap_envs
        assert not {"rlcap", "ray", "gymnasium"} & set(sys.modules)
        import rlcap.rl.estimators, rlcap.rl.losses, rlcap.rl.rewards, rlcap.generators.decoding
        assert not {"ray", "gymnasium", "pydantic"} & set(sys.modules)
        import rlcap.api.captioner, rlcap.api.evaluation
        assert "ray" not in sys.modules
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
