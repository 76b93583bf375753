"""Trains one schedule from this process, with progress bars."""

import gc
from functools import partial
from typing import Any

from rlcap.distributed.algorithm import CaptionGAN
from rlcap.distributed.algorithm_config import algorithm_options
from rlcap.distributed.failures import RetryBudget, WorkerLost
from rlcap.distributed.resources import ResourcePlan
from rlcap.runtime.console import progress_bar, say
from rlcap.storage.folder import Folder
from rlcap.storage.runs import history_of
from rlcap.training.context import RunContext
from rlcap.training.stage_cache import branch_points

_SHOWN = {
    "generator/likelihood_loss": "loss",
    "generator/reward": "reward",
    "discriminator/accuracy": "D accuracy",
    "val/Bleu_4": "val BLEU-4",
    "val/CIDEr": "val CIDEr",
}


def run_single(context: RunContext, plan: ResourcePlan, folder: Folder) -> None:
    """If an actor dies, training restarts from the last checkpoint."""
    points, retries = branch_points(context.config, {}), RetryBudget()
    options = algorithm_options(context, plan, folder, branch_points=points)
    while True:
        try:
            return _train(CaptionGAN(options))
        except WorkerLost:
            retries.record_failure(len(history_of(folder)))
            say("An actor was lost. Starting new ones.")
        gc.collect()  # frees the failed algorithm's GPU memory, and any half-started actor


def _train(algorithm: CaptionGAN) -> None:
    try:
        schedule, done = algorithm.context.schedule, len(algorithm.checkpoints.history)
        algorithm.reported_epochs = done
        if done:
            say(f"Resuming after epoch {done} of {len(schedule.epochs)}.")
        if done == len(schedule.epochs):
            algorithm.train()  # only the export is left
        with progress_bar() as progress:
            bars = {}
            for stage, epoch in schedule.epochs[done:]:
                steps, epochs = schedule.steps_per_epoch(stage), schedule.lengths[stage]
                if stage not in bars:
                    bars[stage] = progress.add_task(
                        stage, total=epochs * steps, completed=epoch * steps
                    )
                algorithm.step_log.on_step = partial(progress.advance, bars[stage])
                say(_describe(algorithm.train(), epochs))
                progress.update(bars[stage], completed=(epoch + 1) * steps)
    finally:
        algorithm.stop()


def _describe(record: dict[str, Any], epochs: int) -> str:
    figures = [f"{label} {record[name]:.3f}" for name, label in _SHOWN.items() if name in record]
    seconds, left = record["seconds/epoch"], epochs - record["epoch"]
    timing = f"{seconds:.0f} s, {left * seconds / 60:.1f} min left in this stage"
    if record.get("cached"):
        timing = "from the cache"
    return f"{record['stage']} {record['epoch']}/{epochs}: {', '.join(figures)} ({timing})"
