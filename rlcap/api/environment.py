"""The Gymnasium environment on a real dataset, with a trained discriminator as its reward."""

import torch
from torch import Tensor

from rlcap.data.store import Dataset
from rlcap.generators.saved import SavedModel
from rlcap.generators.words import WordConverter
from rlcap.rl.rewards import discriminator_reward
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap_envs.views import CaptionEnv, CaptionVectorEnv


def make_env(
    data: PathLike, model: PathLike, *, split: str = "train", num_envs: int | None = None
) -> CaptionEnv | CaptionVectorEnv:
    """An environment on the photos of a split, or with `num_envs` a vector environment.

    Its actions are the model's tokens, and its `tokenizer` converts them to and from text. The
    reward is the probability that the model's discriminator gives to a person having written them.
    """
    saved, dataset = SavedModel.load(Folder.at(model)), Dataset(data)
    saved.check_encoder(dataset.encoder, dataset.folder)
    if not (discriminator := saved.frozen_discriminator(torch.device("cpu"))):
        raise UserError(
            f"{model} has no discriminator to pay the reward. Train one with "
            "reward.discriminator and schedule.discriminator_pretrain_epochs above 0."
        )
    if num_envs is not None and num_envs < 1:
        raise UserError("num_envs must be at least 1.")
    vectors, tokenizer = dataset.vectors[dataset.rows(split)], saved.tokenizer()
    reward_for_words = discriminator_reward(discriminator, torch.from_numpy(vectors))
    as_words = WordConverter(tokenizer, saved.vocabulary)

    def reward(images: Tensor, captions: Tensor) -> Tensor:
        return reward_for_words(images, as_words(captions))

    task = vectors, reward, len(tokenizer), saved.generator.architecture["max_length"]
    if num_envs:
        return CaptionVectorEnv(num_envs, *task, tokenizer=tokenizer)
    return CaptionEnv(*task, tokenizer=tokenizer)
