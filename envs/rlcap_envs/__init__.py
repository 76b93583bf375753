"""Captioning as a token-level environment. Gymnasium views of it are in `rlcap_envs.views`."""

from rlcap_envs.core import CaptionEpisodes, Reward

__all__ = ["CaptionEpisodes", "Reward"]
