"""The paper's schedule as an RLlib Algorithm. One iteration is one epoch."""

import math
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import ray
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.policy.sample_batch import SampleBatch
from ray.tune import PlacementGroupFactory

from rlcap.metrics.scoring import Scorer
from rlcap.training.algorithm_config import CaptionGANConfig
from rlcap.training.discriminator_actor import DiscriminatorActor
from rlcap.training.job import Job
from rlcap.training.journal import Journal
from rlcap.training.learner import GeneratorLearner
from rlcap.training.runner import Published, image_keys
from rlcap.training.schedule import Schedule, Stage

_DISCRIMINATOR_CHUNK = 32  # batches whose negatives are generated at once


class CaptionGAN(Algorithm):
    """It keeps its checkpoint and its models in `config.folder`, and resumes from what is there."""

    _lag = math.inf  # updates of G since its weights were published

    def training_step(self) -> None:
        stage, epoch = self.schedule.epochs[len(self.journal.history)]
        if len(self.journal.history) == self.schedule.likelihood_epochs:
            self._on_learner(GeneratorLearner.begin_policy_gradient, self.journal.best_weights())

        if stage == Stage.PRETRAIN_G:  # step 1
            self.pretrain_generator(self.schedule.pretraining(epoch))
        elif stage == Stage.PRETRAIN_D:  # steps 2 and 3
            self.train_discriminator(self.schedule.pretraining(epoch))
        elif stage == Stage.ADVERSARIAL:
            for turn in self.schedule.turns(epoch):
                self.train_generator(turn.generator)  # step 4
                self.train_discriminator(turn.discriminator)  # steps 5 and 6

    def pretrain_generator(self, steps: range) -> None:
        batches = self._batches["likelihood"]
        for step in steps:
            loss = self._update({"images": batches[step]}, batches.key(step))
            self._log({"generator/likelihood_loss": loss})

    def train_generator(self, steps: range) -> None:
        batches = self._batches["policy"]
        for step in steps:
            images, key, published = batches[step], batches.key(step), self.published()
            with self._timer("rollouts"):
                parts = self._on_runners("sample", published, images, keys=image_keys(key, images))
            batch = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            rewards, lag = batch.pop("rewards"), step - batch.pop("generator_version").min()
            loss = self._update({"images": images, **batch}, key)
            self._log({"generator/policy_loss": loss, "generator/reward": rewards.mean()})
            self.metrics.log_value("generator/lag", int(lag), reduce="max")

    def train_discriminator(self, steps: range) -> None:
        for start in range(0, len(steps), _DISCRIMINATOR_CHUNK):
            chunk = steps[start : start + _DISCRIMINATOR_CHUNK]
            negatives = self.generate_negatives(chunk)
            with self._timer("discriminator"):
                for figures in ray.get(self.discriminator.train.remote(chunk, negatives)):
                    self._log(figures)
                    self.on_step()
        if steps:
            self._discriminator_weights = self.discriminator.publish.remote()

    def generate_negatives(self, steps: range) -> np.ndarray:
        batches, published = self._batches["discriminator"], self.published()
        images = np.concatenate([batches[step] for step in steps])
        keys = np.concatenate([image_keys(batches.key(step), batches[step]) for step in steps])
        with self._timer("negatives"):
            return np.concatenate(self._on_runners("negatives", published, images, keys=keys))

    def published(self) -> Published:
        """The weights for the rollout actors: D's newest, and G's within the allowed lag."""
        if self._lag > self.job.config.policy.max_lag:
            with self._timer("publishing"):
                self._generator_weights = ray.put(self._on_learner(GeneratorLearner.policy_weights))
            self._lag = 0
        return Published(self._generator_weights, self._discriminator_weights)

    def step(self) -> dict[str, Any]:
        """Trains, validates and saves one epoch. Returns its record, not RLlib's 350 figures."""
        if len(self.journal.history) < len(self.schedule.epochs):
            self._run_epoch(*self.schedule.epochs[len(self.journal.history)])
            self.journal.save(self.get_state())
        done = len(self.journal.history) == len(self.schedule.epochs)
        if done:
            self.journal.export()
        return {**self.journal.history[-1], "best": self.journal.best_score(), "done": done}

    def _run_epoch(self, stage: Stage, epoch: int) -> None:
        started = time.monotonic()
        self._lag = math.inf  # every epoch starts from fresh weights, as a resumed one must
        # rlcap's figures have grouped names, and are NaN in an epoch that logs none of them.
        figures = {k: float(v) for k, v in super().step().items() if "/" in k and math.isfinite(v)}
        record: dict[str, Any] = {"stage": str(stage), "epoch": epoch + 1, **figures}
        weights = None
        if stage != Stage.PRETRAIN_D:
            weights = self._on_learner(GeneratorLearner.averaged_weights)
            record |= self._validate(Published(ray.put(weights), self._discriminator_weights))
        self.journal.add(record | {"seconds/epoch": time.monotonic() - started}, weights)

    def _validate(self, published: Published) -> dict[str, Any]:
        parts = self._on_runners("caption", published, self.job.validation_rows)
        captions = [caption for part in parts for caption in part]
        scores = {f"val/{name}": value for name, value in self._scorer.score(captions).items()}
        return {**scores, "captions": captions[: len(self.job.example_rows)]}

    @cached_property
    def _scorer(self) -> Scorer:
        dataset = self.job.dataset
        return Scorer(dataset.column("references", self.job.validation_rows), dataset.unit)

    def _update(self, batch: dict[str, np.ndarray], key: int) -> float:
        with self._timer("learner"):
            results = self.learner_group.update(
                batch=SampleBatch(batch).as_multi_agent(DEFAULT_MODULE_ID), timesteps={"key": key}
            )
        self._lag += 1
        self.on_step()
        return float(results[0][DEFAULT_MODULE_ID]["total_loss"].peek())

    def _on_runners(
        self, method: str, published: Published, images: np.ndarray, **others: np.ndarray
    ) -> list[Any]:
        """Divides arrays that have a row for each image among the rollout actors."""
        group, arrays = self.env_runner_group, {"images": images, **others}
        actors = group.healthy_worker_ids()[: len(images)]
        shares = np.array_split(np.arange(len(images)), len(actors))
        requests = [{name: array[share] for name, array in arrays.items()} for share in shares]
        return group.foreach_env_runner(
            [method] * len(actors),
            kwargs=[{**request, "published": published} for request in requests],
            remote_worker_ids=actors,
            local_env_runner=False,
        )

    def _on_learner(self, method: Callable[..., Any], *args: Any) -> Any:
        return next(iter(self.learner_group.foreach_learner(lambda one: method(one, *args)))).get()

    def _log(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self.metrics.log_value(name, float(value), reduce="mean")

    def _timer(self, name: str) -> Any:
        return self.metrics.log_time(f"seconds/{name}", reduce="sum")

    # What RLlib and Tune call to build, save and end the algorithm.

    @classmethod
    def get_default_config(cls) -> CaptionGANConfig:
        return CaptionGANConfig()

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        return PlacementGroupFactory([share.bundle() for share in config["plan"].shares()], "PACK")

    def setup(self, config: Any) -> None:
        plan = config.plan
        torch.set_num_threads(plan.learner.threads)
        in_trial = ray.util.get_current_placement_group() is not None
        self.discriminator: Any = (
            ray.remote(DiscriminatorActor)
            .options(
                num_cpus=plan.discriminator.cpus,
                num_gpus=plan.discriminator.gpus,
                placement_group_bundle_index=len(plan.shares()) - 1 if in_trial else -1,
            )
            .remote(config.settings, plan.discriminator.threads)
        )
        super().setup(config)
        self.job = Job(config.settings)
        self._batches = {n: self.job.batches(n) for n in ("likelihood", "policy", "discriminator")}
        self.schedule = Schedule(config.settings, self._batches["policy"].per_epoch)
        self.journal = Journal(config.folder, self.job)
        self.on_step: Callable[[], None] = lambda: None
        self._discriminator_weights = self.discriminator.publish.remote()
        if checkpoint := self.journal.checkpoint():
            self.set_state(checkpoint)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """All that decides the rest of the run. Randomness is keyed by step, so it has no state."""
        return {
            "journal": self.journal.get_state(),
            "learner": self._on_learner(GeneratorLearner.snapshot),
            "discriminator": ray.get(self.discriminator.get_state.remote()),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.journal.set_state(state["journal"])
        self._on_learner(GeneratorLearner.restore, state["learner"])
        ray.get(self.discriminator.set_state.remote(state["discriminator"]))
        self._discriminator_weights = self.discriminator.publish.remote()
        self._iteration, self._lag = len(self.journal.history), math.inf

    def get_checkpointable_components(self) -> list[Any]:
        return []  # `get_state` has them all

    def cleanup(self) -> None:
        super().cleanup()
        ray.kill(self.discriminator)

    def _setup_logdir(self) -> None:
        self._logdir = str(self.config.folder)  # Tune's own choice is a new folder in the home
