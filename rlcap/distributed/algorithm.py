"""A run as an RLlib Algorithm. Each iteration trains one epoch, validates it and saves it."""

import time
from contextlib import ExitStack
from typing import Any

import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.tune import PlacementGroupFactory

from rlcap.distributed import ray_internals
from rlcap.distributed.algorithm_config import CaptionGANConfig
from rlcap.distributed.failures import translated_errors
from rlcap.distributed.learner import LearnerGroup
from rlcap.distributed.step_log import StepLog
from rlcap.distributed.steps import TrainingSteps
from rlcap.distributed.validation import Validator
from rlcap.distributed.worker_group import WorkerGroup
from rlcap.generators.saved import SavedModel
from rlcap.models.weights import as_safetensors
from rlcap.training.checkpoint_manager import CheckpointManager
from rlcap.training.context import RunContext
from rlcap.training.generator_trainer import GeneratorTrainer
from rlcap.training.results import Assessment
from rlcap.training.schedule import Stage
from rlcap.training.stage_cache import StageCache


class CaptionGAN(ray_internals.NoLogFolder, Algorithm):
    """It keeps its checkpoint and its models in `config.folder`, and resumes from what is there."""

    context: RunContext
    checkpoints: CheckpointManager
    learners: LearnerGroup
    trainer: GeneratorTrainer
    steps: TrainingSteps
    validator: Validator
    step_log: StepLog
    learner_group: Any
    reported_epochs: int
    """How many results `step` has returned. Resumed and cached epochs are reported one by one."""
    _steps_done: int  # of the present epoch
    _cache: StageCache

    @translated_errors()
    def step(self) -> dict[str, Any]:
        """Returns the next epoch's result, and trains it first unless it is resumed or cached."""
        checkpoints, total = self.checkpoints, len(self.context.schedule.epochs)
        if self.reported_epochs == len(checkpoints.history) < total:
            if cached := self._cache.load_or_claim(self.reported_epochs):
                self._load(cached | {"journal": checkpoints.merge_cached(cached["journal"])})
            else:
                self._train_and_validate(*self._next_epoch())
            state = self.get_state()
            self._cache.offer(len(checkpoints.history), state)
            checkpoints.save(state)
        self.reported_epochs = min(self.reported_epochs + 1, total)
        if done := self.reported_epochs == total:
            self._add_objective()
            checkpoints.export(self._assess)
        return {**checkpoints.result_after(self.reported_epochs), "done": done}

    def training_step(self) -> None:
        """RLlib's `step` calls this. A long epoch is also saved between its segments."""
        stage, epoch = self._next_epoch()
        saved = time.monotonic()
        for steps in self.context.schedule.segments(stage, epoch, self._steps_done):
            if time.monotonic() - saved > 60 * self.context.config.resources.checkpoint_minutes:
                self.checkpoints.save_within_epoch(self.get_state())
                saved = time.monotonic()
            with self.step_log.timer("epoch"):
                self.steps.run(stage, steps, self.checkpoints.pretrained_weights)
            self._steps_done += len(steps)
        self._steps_done = 0

    def _next_epoch(self) -> tuple[Stage, int]:
        return self.context.schedule.epochs[len(self.checkpoints.history)]

    def _train_and_validate(self, stage: Stage, epoch: int) -> None:
        super().step()
        self.trainer.generator.release_memory()  # the rollout actors validate next
        record: dict[str, Any] = {"stage": str(stage), "epoch": epoch + 1, **self.step_log.take()}
        started, generator, discriminator = time.monotonic(), None, None
        if self.context.schedule.has_discriminator(stage):
            record |= self.validator.discriminator_accuracies()
            discriminator = self.workers.call_discriminator("export")
        captions: list[str] = []
        if stage != Stage.PRETRAIN_D:
            ema = self.trainer.ema
            generator = as_safetensors(ema, self.trainer.generator.constants())
            captions = self.validator.caption(self.learners.pack(ema))
            record |= self.validator.score(captions, stage == Stage.ADVERSARIAL).scores
        if stage == Stage.ADVERSARIAL:
            self._add_objective()
        if self.context.networks.pretrained and not self.checkpoints.history:
            record["untrained"] = self._untrained_scores()
        record["seconds/epoch"] = record.get("seconds/epoch", 0) + time.monotonic() - started
        self.checkpoints.add_epoch(record, captions, generator, discriminator)

    def _untrained_scores(self) -> dict[str, float]:
        """Adapters of zeros leave the base model as it is."""
        zeros = {name: torch.zeros_like(each) for name, each in self.trainer.weights.items()}
        return self.validator.score(self.validator.caption(self.learners.pack(zeros))).scores

    def _add_objective(self) -> None:
        def score(weights: dict[str, torch.Tensor], captions: list[str]) -> Assessment:
            captions = captions or self.validator.caption(self.learners.pack(weights))
            return self.validator.score(captions, with_function=True)

        if self.context.config.reward.function:
            self.checkpoints.add_objective(score)

    def _assess(self, model: SavedModel, captions: list[str]) -> Assessment:
        return self.validator.assess(model, self.learners.pack(model.generator_weights()), captions)

    # RLlib and Tune call the rest to build, reuse, save and stop the algorithm.

    @classmethod
    def get_default_config(cls) -> CaptionGANConfig:
        return CaptionGANConfig()

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        bundles = [bundle.resources() for bundle in config["plan"].bundles()]
        return PlacementGroupFactory(bundles, "PACK")

    def setup(self, config: Any) -> None:
        self.workers, self._cleanups = WorkerGroup(config.plan), ExitStack()
        try:
            with translated_errors():
                super().setup(config)
                self.workers.rollout_actors = ray_internals.env_runner_actors(self.env_runner_group)
                self._start_run()
        except BaseException:
            self.cleanup()
            raise

    @translated_errors()
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Reuses these processes for the next trial, since starting new ones takes seconds."""
        self._cleanups.close()
        self.config = self.get_default_config().update_from_dict(new_config)
        self.learner_group.shutdown()
        self.learner_group = self.config.build_learner_group(spaces=self.spaces)
        self._start_run()
        return True

    def _start_run(self) -> None:
        config = self.config
        self.context, self.reported_epochs, self._steps_done = config.context, 0, 0
        self.workers.start_run(self.context)
        self.checkpoints = CheckpointManager(config.folder, self.context, config.searched)
        self.learners = LearnerGroup(ray_internals.local_learner(self.learner_group), config.plan)
        self._cleanups.callback(self.learners.stop)
        self.trainer, self.step_log = self.learners.trainer, StepLog()
        self.steps = TrainingSteps(self.context, self.learners, self.workers, self.step_log)
        self.validator = Validator(self.context, self.workers)
        self._cache = StageCache(self.context, config.branch_points)
        self._cleanups.callback(self._cache.release)
        if checkpoint := self.checkpoints.load():
            self._load(checkpoint)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Everything that decides the rest of the run. The RNG is stateless, so it is not here."""
        state: dict[str, Any] = {"journal": self.checkpoints.get_state()}
        state["learner"] = self.trainer.get_state()
        stages = [record["stage"] for record in self.checkpoints.history]
        if self._steps_done:
            state["position"] = self._steps_done, dict(self.step_log.totals)
            stages.append(self._next_epoch()[0])
        if any(map(self.context.schedule.has_discriminator, stages)):
            state["discriminator"] = self.workers.call_discriminator("get_state")
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        self.workers.start_run(self.context)
        self._load(state)
        self.reported_epochs = len(self.checkpoints.history)
        ray_internals.set_iteration(self, self.reported_epochs)

    def _load(self, state: dict[str, Any]) -> None:
        self.checkpoints.set_state(state["journal"])
        self.trainer.set_state(state["learner"])
        self._steps_done, totals = state.get("position", (0, {}))
        self.step_log.totals = dict(totals)
        if "discriminator" in state:
            self.workers.call_discriminator("set_state", state["discriminator"])

    def get_checkpointable_components(self) -> list[Any]:
        return []  # `get_state` covers them all

    def cleanup(self) -> None:
        self._cleanups.close()
        if group := getattr(self, "env_runner_group", None):
            ray_internals.kill_env_runners(group)
        self.workers.stop()

    def __repr__(self) -> str:
        return "learner"  # its name in Ray's dashboard
