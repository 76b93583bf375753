"""What a run or a trial keeps in its folder: its history, its checkpoint and its best models."""

from typing import Any

import safetensors.torch
import torch

from rlcap.config.files import settings_of
from rlcap.config.settings import Config
from rlcap.data.training_record import TrainingRecord
from rlcap.generators.saved import SavedModel, SavedNetwork
from rlcap.report.events import write_events
from rlcap.report.gallery import choose_gallery
from rlcap.storage.folder import Folder
from rlcap.storage.migrations import upgrade_checkpoint
from rlcap.storage.runs import CAPTIONS, HISTORY, RESULT
from rlcap.training.checkpoints import load_checkpoint, prune_checkpoints, save_checkpoint
from rlcap.training.context import RunContext
from rlcap.training.schedule import Stage

_MODEL_FIELDS = ("stage", "epoch", "val/")  # of an epoch's record, kept in its model
_LOCAL_SETTINGS = {"data", "start_from", "cache", "resources", "search"}


class CheckpointManager:
    """`history` has one record for each finished epoch. `searched` names a search's settings."""

    def __init__(self, folder: Folder, context: RunContext, searched: tuple[str, ...] = ()) -> None:
        self._folder, self._context = folder, context
        self._metric = f"val/{context.config.validation.metric}"
        settings = settings_of(context.config)
        self._searched = {key: v for key, v in settings.items() if key.startswith(searched)}
        self.history: list[dict[str, Any]] = []
        self._logged_epochs = 0  # that have their TensorBoard events in the folder
        # "model" is the best epoch of all, and "pretrained" the best before adversarial training.
        # Each has its record, its validation captions, G's weights and, if there is one, D's.
        self._best: dict[str, dict[str, Any]] = {}

    def add_epoch(
        self,
        record: dict[str, Any],
        captions: list[str],
        generator: bytes | None,
        discriminator: bytes | None,
    ) -> None:
        """Adds a record. The networks, as safetensors, are kept if the epoch is the best so far."""
        self.history.append(record)
        with_d = {"discriminator": _as_tensor(discriminator)} if discriminator else {}
        if not generator:  # D was pre-trained against the best G, so it is saved with that G
            self._best = dict.fromkeys(self._best, self._best["model"] | with_d)
            return
        record["captions"] = captions[: len(self._context.data.example_rows)]
        if not self._best or self._is_best(record):
            best = {"weights": _as_tensor(generator), "record": record, "captions": captions}
            self._best["model"] = best | with_d
            if record["stage"] != Stage.ADVERSARIAL:
                self._best["pretrained"] = self._best["model"]

    def _is_best(self, record: dict[str, Any]) -> bool:
        """A tie goes to the later epoch in pre-training, which alone teaches what the scores
        ignore: capitals and punctuation."""
        score, best = record[self._metric], self._best["model"]["record"][self._metric]
        return bool(score > best or (score == best and record["stage"] != Stage.ADVERSARIAL))

    def result_after(self, epochs: int) -> dict[str, Any]:
        return epoch_result(self.history[:epochs], self._context.config)

    def best_weights(self) -> dict[str, torch.Tensor]:
        return safetensors.torch.load(self._best["model"]["weights"].numpy().tobytes())

    def get_state(self) -> dict[str, Any]:
        return {"history": list(self.history), "best": dict(self._best)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.history, self._best = list(state["history"]), dict(state["best"])

    def merge_cached(self, cached: dict[str, Any]) -> dict[str, Any]:
        """A state from the stage cache, with this run's records first and the rest marked."""
        added = [record | {"cached": True} for record in cached["history"][len(self.history) :]]
        return cached | {"history": self.history + added}

    def load(self) -> dict[str, Any] | None:
        """The folder's checkpoint, if it has one."""
        state = load_checkpoint(self._folder)
        self._logged_epochs = len(state["journal"]["history"]) if state else 0
        return state and upgrade_checkpoint(state)

    def save(self, state: dict[str, Any]) -> None:
        """Writes the records before the checkpoint, so that every saved epoch has them."""
        data, first = self._context.data, self._logged_epochs + 1
        self._folder.write_json(HISTORY, self.history)
        self._folder.write_json(CAPTIONS, self._best["model"]["captions"])
        results = [self.result_after(epochs) for epochs in range(first, len(self.history) + 1)]
        paths = data.dataset.column("path", data.example_rows)
        write_events(self._folder, results, first, paths, self._searched)
        save_checkpoint(self._folder, state)
        self._logged_epochs = len(self.history)

    def export(self) -> None:
        """Writes the models, and then the result, which marks the folder as finished."""
        data, config = self._context.data, self._context.config
        record = self._context.networks.inherited_record.with_training_on(data.dataset)
        for name, best in self._best.items():
            self._model(best, record).save(self._folder / name)
        columns = data.dataset.column("path", data.validation_rows), data.validation_references
        photos = [{"path": path, "references": texts} for path, texts in zip(*columns, strict=True)]
        before, after = (self._best[name]["captions"] for name in ("pretrained", "model"))
        prune_checkpoints(self._folder)
        self._folder.write_json(
            RESULT,
            {
                "metric": config.validation.metric,
                "score": self._best["model"]["record"][self._metric],
                **{name: best["record"] for name, best in self._best.items()},
                "validation_images": len(photos),
                "adversarial_epochs": config.schedule.adversarial_epochs,
                "examples": photos[: len(data.example_rows)],
                **(choose_gallery(data.scorer, photos, before, after) if before and after else {}),
            },
        )

    def _model(self, best: dict[str, Any], record: TrainingRecord) -> SavedModel:
        context, networks, discriminator = self._context, self._context.networks, None
        if "discriminator" in best:
            weights = best["discriminator"].numpy().tobytes()
            discriminator = SavedNetwork(weights, networks.discriminator_architecture)
        # A model may be shared, so it names none of the user's folders.
        settings = context.config.model_dump(mode="json", exclude=_LOCAL_SETTINGS)
        scores = {key: v for key, v in best["record"].items() if key.startswith(_MODEL_FIELDS)}
        return SavedModel(
            SavedNetwork(best["weights"].numpy().tobytes(), networks.generator_architecture),
            discriminator,
            networks.vocabulary,
            context.data.dataset.encoder,
            context.decoding,
            {"config": settings, "validation": scores},
            record,
        )


def epoch_result(history: list[dict[str, Any]], config: Config) -> dict[str, Any]:
    """The last record, plus what Tune compares trials by.

    `best` is the best score so far, and `progress` counts G's adversarial epochs.
    """
    metric, last = f"val/{config.validation.metric}", history[-1]
    rounds = last["epoch"] if last["stage"] == Stage.ADVERSARIAL else 0
    best = max(record[metric] for record in history if metric in record)
    return {**last, "best": best, "progress": round(rounds * config.schedule.generator_epochs, 6)}


def _as_tensor(weights: bytes) -> torch.Tensor:
    """`torch.save` would write plain bytes as escaped text, which is larger."""
    return torch.frombuffer(bytearray(weights), dtype=torch.uint8)
