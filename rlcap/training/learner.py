"""The learner: likelihood and policy-gradient updates of G, and the average of its weights."""

import copy
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor

from rlcap.errors import UserError
from rlcap.models.hardware import compute_dtype, mixed_precision, on_cpu
from rlcap.rl.losses import Samples, generator_losses
from rlcap.training.job import Job
from rlcap.training.weights import Weights, pack, unpack

_MOST_GRADIENT_NORM = 1.0


class GeneratorModule(TorchRLModule):
    """G as RLlib trains it. A batch has dataset rows, `images`, and may have samples for them."""

    def setup(self) -> None:
        self.job = Job(self.model_config["settings"])
        self.generator = self.job.new_generator()

    def _forward_train(self, batch: Any, **kwargs: Any) -> dict[str, Tensor]:
        config, corpus = self.job.config, self.job.corpus
        images, device = batch["images"].cpu(), batch["images"].device
        if "captions" in batch:
            samples = Samples(batch["captions"], batch["advantages"])
            weight = config.policy.likelihood_weight
            owners, references = corpus.one_each(images if weight else images[:0])
        else:
            nothing = torch.zeros(len(images), 0, config.generator.max_length, device=device)
            samples, weight = Samples(nothing.long(), nothing), 1.0
            owners, references = corpus.every(images)
        with mixed_precision(device, compute_dtype(device, config.precision)):
            likelihood, policy = generator_losses(
                self.generator,
                self.job.features(device)[images],
                owners.to(device),
                references.to(device),
                samples,
            )
        return {"loss": weight * likelihood + policy}


class GeneratorLearner(TorchLearner):
    """Validation and saved models use `average`, a moving average over about an epoch of weights.

    It stands in for a decaying learning rate, which would tie every epoch to the total.
    """

    def build(self) -> None:
        super().build()
        module = self.module[DEFAULT_MODULE_ID].unwrapped()
        self.generator, self.average = module.generator, copy.deepcopy(module.generator)
        self._horizon = module.job.batches("policy").per_epoch
        self._dtype = compute_dtype(self.device, self.config.settings.precision)
        self.updates = 0  # in the present stage

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        settings, parameters = config.settings, list(self.module[module_id].parameters())
        self.optimizer = torch.optim.AdamW(
            parameters,
            settings.pretraining.learning_rate,
            betas=(0.9, 0.99),
            weight_decay=settings.pretraining.weight_decay,
            fused=True,
        )
        self.register_optimizer(module_id=module_id, optimizer=self.optimizer, params=parameters)

    def before_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        torch.manual_seed(timesteps["key"])

    def compute_loss_for_module(self, *, fwd_out: dict[str, Tensor], **kwargs: Any) -> Tensor:
        return fwd_out["loss"]

    def apply_gradients(self, gradients_dict: Any) -> None:
        """Stops at a gradient that is not finite, where RLlib would zero it and go on."""
        weights = list(self.generator.parameters())
        if not torch.nn.utils.clip_grad_norm_(weights, _MOST_GRADIENT_NORM).isfinite():
            raise UserError("G's gradient is not finite. Start a run with a lower learning rate.")
        self.optimizer.step()
        self.updates += 1
        # Early on, the average follows the last quarter of the updates.
        share = min(1, max(1 / self._horizon, 4 / self.updates))
        with torch.no_grad():
            for mean, latest in zip(self.average.parameters(), weights, strict=True):
                mean.lerp_(latest, share)

    def begin_policy_gradient(self, start: Weights) -> None:
        """Goes on from `start` with a fresh optimiser."""
        unpack(start, self.generator)
        unpack(start, self.average)
        self.optimizer.state.clear()
        for group in self.optimizer.param_groups:
            group.update(lr=self.config.settings.policy.learning_rate, weight_decay=0)
        self.updates = 0

    def policy_weights(self) -> Weights:
        return pack(self.generator, self.updates, self._dtype)

    def averaged_weights(self) -> Weights:
        return pack(self.average, self.updates)

    def snapshot(self) -> dict[str, Any]:
        """The whole state, as tensors and plain values."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {**on_cpu(parts), "updates": self.updates}

    def restore(self, snapshot: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(on_cpu(snapshot[name]))
        self.updates = snapshot["updates"]

    def _parts(self) -> dict[str, Any]:
        return {"generator": self.generator, "average": self.average, "optimizer": self.optimizer}
