"""G's trainer, as RLlib's learner."""

from typing import Any

import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from rlcap.models.features import StoredFeatures
from rlcap.rl.generator_trainer import GeneratorTrainer
from rlcap.rl.losses import Lesson
from rlcap.training.job import Job


class GeneratorModule(TorchRLModule):
    """A batch has dataset rows, `images`, and the parts of a `Lesson` for them."""

    # The learner sets these, once the module is on its device.
    trainer: GeneratorTrainer
    features: StoredFeatures
    again = False

    def setup(self) -> None:
        self.job = Job(self.model_config["settings"])
        self.generator = self.job.new_generator()

    def _forward_train(self, batch: Any, **kwargs: Any) -> dict[str, Tensor]:
        lesson = Lesson(*(batch[name] for name in Lesson._fields))
        return {"loss": self.trainer.loss(self.features[batch["images"]], lesson, self.again)}


class GeneratorLearner(TorchLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self._own = module = self.module[module_id].unwrapped()
        self.trainer = module.trainer = module.job.new_trainer(module.generator)
        module.features = module.job.features(self.device)
        self.register_optimizer(
            module_id=module_id, optimizer=self.trainer.optimizer, params=list(module.parameters())
        )

    def before_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        torch.manual_seed(timesteps["key"])
        self._own.again = timesteps["again"]

    def compute_loss_for_module(self, *, fwd_out: dict[str, Tensor], **kwargs: Any) -> Tensor:
        return fwd_out["loss"]

    def apply_gradients(self, gradients_dict: Any) -> None:
        """Stops at a gradient that is not finite, where RLlib would zero it and go on."""
        self.trainer.apply_gradients()
