"""What a run or a trial keeps in its folder: its history, its checkpoint and its best models."""

from typing import Any

import safetensors.torch
import torch

from rlcap.config.files import settings_of
from rlcap.config.settings import Config
from rlcap.generators.saved import Network, SavedModel
from rlcap.report.events import write_events
from rlcap.report.gallery import choose_gallery
from rlcap.storage.folder import Folder
from rlcap.storage.runs import CAPTIONS, HISTORY, RESULT
from rlcap.training.checkpoints import load_checkpoint, prune_checkpoints, save_checkpoint
from rlcap.training.context import RunContext
from rlcap.training.schedule import Stage

_OF_A_MODEL = ("stage", "epoch", "val/")
_OF_THIS_MACHINE = {"data", "start_from", "cache", "resources", "search"}


class CheckpointManager:
    def __init__(self, folder: Folder, job: RunContext, searched: tuple[str, ...] = ()) -> None:
        self._folder, self._job = folder, job
        self._metric = f"val/{job.config.validation.metric}"
        self._searched = {
            k: v for k, v in settings_of(job.config).items() if k.startswith(searched)
        }
        self.history: list[dict[str, Any]] = []
        self._written = 0  # epochs whose curves are in the folder
        # The best epoch of all, "model", and of pre-training, "pretrained": its record, its
        # validation captions, G's weights, and D's if there is one.
        self._best: dict[str, dict[str, Any]] = {}

    def add(
        self,
        record: dict[str, Any],
        captions: list[str],
        generator: bytes | None,
        discriminator: bytes | None,
    ) -> None:
        """Adds an epoch's record, and keeps its networks' safetensors if they are the best yet."""
        self.history.append(record)
        judge = {"discriminator": _as_tensor(discriminator)} if discriminator else {}
        if not generator:  # D was pre-trained against the best G, and goes with it
            self._best = dict.fromkeys(self._best, self._best["model"] | judge)
            return
        record["captions"] = captions[: len(self._job.example_rows)]
        if not self._best or record[self._metric] > self._best["model"]["record"][self._metric]:
            best = {"weights": _as_tensor(generator), "record": record, "captions": captions}
            self._best["model"] = best | judge
            if record["stage"] != Stage.ADVERSARIAL:
                self._best["pretrained"] = self._best["model"]

    def standing(self, epochs: int) -> dict[str, Any]:
        """The record of the last of so many epochs, with what Tune compares trials by."""
        return standing(self.history[:epochs], self._job.config)

    def best_weights(self) -> dict[str, torch.Tensor]:
        return safetensors.torch.load(self._best["model"]["weights"].numpy().tobytes())

    def get_state(self) -> dict[str, Any]:
        return {"history": list(self.history), "best": dict(self._best)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.history, self._best = list(state["history"]), dict(state["best"])

    def continued_by(self, cached: dict[str, Any]) -> dict[str, Any]:
        """The state of a journal from the cache, with the epochs that this one lacks marked."""
        taken = [record | {"cached": True} for record in cached["history"][len(self.history) :]]
        return cached | {"history": self.history + taken}

    def checkpoint(self) -> dict[str, Any] | None:
        state = load_checkpoint(self._folder)
        self._written = len(state["journal"]["history"]) if state else 0
        return state

    def save(self, state: dict[str, Any]) -> None:
        """Writes the records and then the checkpoint, so that no saved epoch lacks them."""
        self._folder.write_json(HISTORY, self.history)
        self._folder.write_json(CAPTIONS, self._best["model"].get("captions"))
        standings = [self.standing(1 + done) for done in range(self._written, len(self.history))]
        paths = self._job.dataset.column("path", self._job.example_rows)
        write_events(self._folder, standings, self._written + 1, paths, self._searched)
        save_checkpoint(self._folder, state)
        self._written = len(self.history)

    def export(self) -> None:
        """Writes the models, and then the result, which marks the folder as finished."""
        job, config = self._job, self._job.config
        for name, best in self._best.items():
            self._model(best).save(self._folder / name)
        columns = job.dataset.column("path", job.validation_rows), job.references
        photos = [{"path": path, "references": own} for path, own in zip(*columns, strict=True)]
        before, after = (self._best[name].get("captions") for name in ("pretrained", "model"))
        prune_checkpoints(self._folder)
        self._folder.write_json(
            RESULT,
            {
                "metric": config.validation.metric,
                "score": self._best["model"]["record"][self._metric],
                **{name: best["record"] for name, best in self._best.items()},
                "validation_images": len(photos),
                "adversarial_epochs": config.schedule.adversarial_epochs,
                "examples": photos[: len(job.example_rows)],
                # A checkpoint of format version 1 has only the examples' captions.
                **(choose_gallery(job.scorer, photos, before, after) if before and after else {}),
            },
        )

    def _model(self, best: dict[str, Any]) -> SavedModel:
        job, discriminator = self._job, None
        if "discriminator" in best and job.decoding.method == "consensus":
            weights = best["discriminator"].numpy().tobytes()
            discriminator = Network(weights, job.discriminator_architecture)
        # A model may be shared, so it names none of the user's folders.
        settings = job.config.model_dump(mode="json", exclude=_OF_THIS_MACHINE)
        scores = {key: v for key, v in best["record"].items() if key.startswith(_OF_A_MODEL)}
        return SavedModel(
            Network(best["weights"].numpy().tobytes(), job.architecture),
            discriminator,
            job.vocabulary,
            job.dataset.encoder,
            job.decoding,
            {"config": settings, "validation": scores},
        )


def standing(history: list[dict[str, Any]], config: Config) -> dict[str, Any]:
    """The last record, the `best` score so far, and the `progress` in G's adversarial epochs."""
    metric, last = f"val/{config.validation.metric}", history[-1]
    rounds = last["epoch"] if last["stage"] == Stage.ADVERSARIAL else 0
    best = max(record[metric] for record in history if metric in record)
    return {**last, "best": best, "progress": round(rounds * config.schedule.generator_epochs, 6)}


def _as_tensor(weights: bytes) -> torch.Tensor:
    """Since `torch.save` would write bytes as escaped text."""
    return torch.frombuffer(bytearray(weights), dtype=torch.uint8)
