"""The paper's schedule as an RLlib Algorithm. One iteration is one epoch."""

import math
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice, starmap
from typing import Any

import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.tune import PlacementGroupFactory
from torch import Tensor

from rlcap.distributed.algorithm_config import CaptionGANConfig
from rlcap.distributed.failures import translated_errors
from rlcap.distributed.learner import Learners
from rlcap.distributed.worker_group import WorkerGroup
from rlcap.runtime.rng import make_key
from rlcap.training.checkpoint_manager import CheckpointManager
from rlcap.training.context import RunContext
from rlcap.training.generator_trainer import GeneratorTrainer, read_losses
from rlcap.training.prefetch import Arrays, Feed, feed
from rlcap.training.rollout_worker import image_keys, keyed_images
from rlcap.training.schedule import Stage
from rlcap.training.stage_cache import StageCache
from rlcap.training.weights import as_safetensors, pack

_DISCRIMINATOR_CHUNK = 32  # batches whose negatives are generated at once
_UNREAD_STEPS = 32  # of G, after which their losses are checked
_HELD_OUT = 512  # validation images on which D is assessed


class CaptionGAN(Algorithm):
    """It keeps its checkpoint and its models in `config.folder`, and resumes from what is there."""

    job: RunContext
    journal: CheckpointManager
    trainer: GeneratorTrainer
    learners: Learners
    learner_group: Any
    reported: int
    """How many epochs' records `step` has returned."""
    _cache: StageCache
    _judging: ray.ObjectRef | None

    def training_step(self) -> None:
        schedule = self.job.schedule
        stage, epoch = schedule.epochs[len(self.journal.history)]
        if stage == Stage.PRETRAIN_G:  # step 1
            self.pretrain_generator(schedule.pretraining(epoch))
        elif stage == Stage.PRETRAIN_D:  # steps 2 and 3
            best, names = self.journal.best_weights(), dict(self.trainer.average.named_parameters())
            self._publish_generator(best[name] for name in names)
            self.train_discriminator(schedule.pretraining(epoch))
        elif stage == Stage.ADVERSARIAL:
            sampled = self._begin_round(epoch)
            for turn in schedule.turns(epoch):
                self.train_generator(turn.generator, sampled)  # step 4
                self.train_discriminator(turn.discriminator)  # steps 5 and 6
        self._await_discriminator()
        self.crew.work_side_by_side(False)

    def pretrain_generator(self, steps: range) -> None:
        self.learners.synchronise(self.crew.plan.learner.threads)
        self._learn("generator/likelihood_loss", ((step, None) for step in steps))

    def train_generator(self, steps: range, sampled: Feed) -> None:
        self._learn("generator/policy_loss", ((step, self._take(sampled, step)) for step in steps))

    def train_discriminator(self, steps: range) -> None:
        for start in range(0, len(steps), _DISCRIMINATOR_CHUNK):
            chunk = steps[start : start + _DISCRIMINATOR_CHUNK]
            negatives = self.generate_negatives(chunk)
            self._await_discriminator()
            self._judging = self.crew.train_discriminator(chunk, negatives)
        if steps:
            self.crew.publish_discriminator()

    def generate_negatives(self, steps: range) -> list[ray.ObjectRef]:
        return self.crew.roll_out(
            "negatives", **keyed_images(self._batches["discriminator"], steps)
        )

    def _begin_round(self, epoch: int) -> Feed:
        """Every round starts from fresh weights, as a resumed one must."""
        policy, trainer = self.job.config.policy, self.trainer
        if epoch == 0:
            trainer.restart(self.journal.best_weights(), *self.job.rates("policy"))
        self.crew.work_side_by_side(policy.max_lag > 0)
        self.learners.synchronise(self.crew.plan.learner.threads)
        self.crew.publish_discriminator()

        def request(steps: range, now: int) -> list[ray.ObjectRef]:
            self._publish_generator(trainer.generator.parameters(), now)
            return self.crew.roll_out("sample", **keyed_images(self._batches["policy"], steps))

        steps = self.job.schedule.policy_steps(epoch)
        return feed(self._batches["policy"], steps, policy.max_lag, request, ray.get)

    def _publish_generator(self, parameters: Iterable[Tensor], step: int = 0) -> None:
        self.crew.publish_generator(pack(parameters, step, self.trainer.dtype))

    def _take(self, sampled: Feed, step: int) -> Arrays:
        with self._timer("rollouts"):
            batch = next(sampled)
        self._log({"generator/reward": batch["rewards"].mean()})
        lag = int(step - batch["generator_version"].min())
        self.metrics.log_value("generator/lag", lag, reduce="max")
        return batch

    def _learn(self, name: str, batches: Iterator[tuple[int, Arrays | None]]) -> None:
        """Losses are read after several steps, so that a GPU never waits for the host."""

        def update(step: int, sampled: Arrays | None) -> Tensor:
            self.on_step()
            with self._timer("learner"):
                return self.learners.update(step, sampled)

        while losses := list(starmap(update, islice(batches, _UNREAD_STEPS))):
            for loss in read_losses(losses):
                self._log({name: loss})

    def _await_discriminator(self) -> None:
        if self._judging:
            with self._timer("discriminator"):
                steps, self._judging = ray.get(self._judging), None
            for figures in steps:
                self._log({f"discriminator/{name}": value for name, value in figures.items()})
                self.on_step()

    def _log(self, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self.metrics.log_value(name, float(value), reduce="mean")

    def _timer(self, name: str) -> Any:
        return self.metrics.log_time(f"seconds/{name}", reduce="sum")

    # An epoch from end to end.

    @translated_errors()
    def step(self) -> dict[str, Any]:
        """Returns the next epoch's record, not RLlib's 350 figures.

        The epoch is trained, validated and saved now, unless it was resumed or is in the cache.
        """
        journal, total = self.journal, len(self.job.schedule.epochs)
        if self.reported == len(journal.history) < total:
            if cached := self._cache.take_or_claim(self.reported):
                self._load(cached | {"journal": journal.continued_by(cached["journal"])})
            else:
                self._run_epoch(*self.job.schedule.epochs[self.reported])
            state = self.get_state()
            self._cache.offer(len(journal.history), state)
            journal.save(state)
        self.reported = min(self.reported + 1, total)
        if self.reported == total:
            journal.export()
        return {**journal.standing(self.reported), "done": self.reported == total}

    def _run_epoch(self, stage: Stage, epoch: int) -> None:
        started, generator, discriminator = time.monotonic(), None, None
        # rlcap's figures have grouped names, and are NaN in an epoch that logs none of them.
        figures = {k: float(v) for k, v in super().step().items() if "/" in k and math.isfinite(v)}
        record: dict[str, Any] = {"stage": str(stage), "epoch": epoch + 1, **figures}
        if self.job.schedule.has_discriminator(stage):
            record |= self._assess_discriminator()
            discriminator = self.crew.ask_discriminator("export")
        captions = []
        if stage != Stage.PRETRAIN_D:
            self._publish_generator(self.trainer.average.parameters())
            generator = as_safetensors(self.trainer.average)
            parts = ray.get(self.crew.roll_out("caption", images=self.job.validation_rows))
            captions = [caption for part in parts for caption in part]
            record |= {f"val/{name}": v for name, v in self.job.scorer.score(captions).items()}
        record["seconds/epoch"] = time.monotonic() - started
        self.journal.add(record, captions, generator, discriminator)

    def _assess_discriminator(self) -> dict[str, float]:
        images = self.job.validation_rows[:_HELD_OUT]
        keys = image_keys(make_key("held out"), images)
        negatives = self.crew.roll_out("negatives", images=images, keys=keys)
        shares = self.crew.ask_discriminator("assess", *negatives)
        return {f"held_out/{name}": share for name, share in shares.items()}

    # What RLlib and Tune call to build, save, reuse and end the algorithm.

    @classmethod
    def get_default_config(cls) -> CaptionGANConfig:
        return CaptionGANConfig()

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        return PlacementGroupFactory([share.bundle() for share in config["plan"].shares()], "PACK")

    def setup(self, config: Any) -> None:
        self.crew, self._held = WorkerGroup(config.plan), ExitStack()
        try:
            with translated_errors():
                super().setup(config)
                self.crew.runners = list(self.env_runner_group._worker_manager.actors().values())
                self._start()
        except BaseException:
            self.cleanup()
            raise

    @translated_errors()
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Gives these processes to the next trial, which spares it their start."""
        self._held.close()
        self.config = self.get_default_config().update_from_dict(new_config)
        self.learner_group.shutdown()
        self.learner_group = self.config.build_learner_group(spaces=self.spaces)
        self._start()
        return True

    def _start(self) -> None:
        self.crew.start(self.config.settings)
        self.job = RunContext(self.config.settings)
        self.journal = CheckpointManager(self.config.folder, self.job, self.config.searched)
        self.trainer = self.learner_group._learner.trainer
        self.learners = Learners(self.learner_group._learner, self.config.plan)
        self._held.callback(self.learners.stop)
        self.on_step: Callable[[], None] = lambda: None
        self.reported = 0
        self._cache = StageCache(self.job, self.config.stops)
        self._held.callback(self._cache.release)
        self._batches = {n: self.job.batches(n) for n in ("policy", "discriminator")}
        self._judging = None
        if checkpoint := self.journal.checkpoint():
            self._load(checkpoint)

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """All that decides the rest of the run. Randomness is keyed by step, so it has no state."""
        state = {"journal": self.journal.get_state(), "learner": self.trainer.get_state()}
        if any(self.job.schedule.has_discriminator(r["stage"]) for r in self.journal.history):
            state["discriminator"] = self.crew.ask_discriminator("get_state")
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        self.crew.start(self.config.settings)
        self._load(state)
        self._iteration = self.reported = len(self.journal.history)

    def _load(self, state: dict[str, Any]) -> None:
        self.journal.set_state(state["journal"])
        self.trainer.set_state(state["learner"])
        if "discriminator" in state:
            self.crew.ask_discriminator("set_state", state["discriminator"])

    def get_checkpointable_components(self) -> list[Any]:
        return []  # `get_state` has them all

    def cleanup(self) -> None:
        """RLlib would ask each runner to stop, and wait for a busy one."""
        self._held.close()
        if runners := getattr(self, "env_runner_group", None):
            runners._worker_manager.clear()
        self.crew.stop()

    def _setup_logdir(self) -> None:
        self._logdir = tempfile.gettempdir()  # it stays unused; Tune would make one in the home

    def __repr__(self) -> str:
        return "learner"  # its name in Ray's dashboard
