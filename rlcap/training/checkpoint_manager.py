"""What a run or a trial keeps in its folder: its history, its checkpoint and its best models."""

from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch

from rlcap.config.files import settings_of
from rlcap.generators.saved import SavedModel
from rlcap.report.events import write_events
from rlcap.storage.folder import Folder
from rlcap.storage.migrations import upgrade_checkpoint
from rlcap.storage.runs import CAPTIONS, HISTORY
from rlcap.training.checkpoints import load_checkpoint, prune_checkpoints, save_checkpoint
from rlcap.training.context import RunContext
from rlcap.training.results import Assessment, write_results
from rlcap.training.schedule import Stage
from rlcap.training.selection import epoch_result, has_collapsed, is_better


class CheckpointManager:
    """`history` has one record for each finished epoch. `searched` names a search's settings."""

    def __init__(self, folder: Folder, context: RunContext, searched: tuple[str, ...] = ()) -> None:
        self._folder, self._context = folder, context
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
        config = self._context.config
        if record["stage"] == Stage.ADVERSARIAL:
            pretrained, human = self._best["pretrained"]["record"], self._context.data.human_figures
            if has_collapsed(record, pretrained, human, config):
                record["collapsed"] = True
        if not self._best or is_better(record, self._best["model"]["record"], config):
            best = {"weights": _as_tensor(generator), "record": record, "captions": captions}
            self._best["model"] = best | with_d
            if record["stage"] != Stage.ADVERSARIAL:
                self._best["pretrained"] = self._best["model"]

    def add_objective(
        self, score: Callable[[dict[str, torch.Tensor], list[str]], Assessment]
    ) -> None:
        """Gives the best epochs so far their score by the user's function, if they lack it.

        `score` takes an epoch's weights and its validation captions.
        """
        for best in self._best.values():
            if "val/objective" not in (record := best["record"]):
                record |= score(_as_weights(best["weights"]), best["captions"]).scores

    def result_after(self, epochs: int) -> dict[str, Any]:
        return epoch_result(self.history[:epochs], self._context.config)

    def pretrained_weights(self) -> dict[str, torch.Tensor]:
        return _as_weights(self._best["pretrained"]["weights"])

    def get_state(self) -> dict[str, Any]:
        return {"history": [dict(record) for record in self.history], "best": dict(self._best)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.history, self._best = [dict(record) for record in state["history"]], {}
        epochs = {(record["stage"], record["epoch"]): record for record in self.history}
        for name, best in state["best"].items():  # a best epoch's record is the one in `history`
            record = epochs[best["record"]["stage"], best["record"]["epoch"]]
            self._best[name] = best | {"record": record}

    def merge_cached(self, cached: dict[str, Any]) -> dict[str, Any]:
        """A state from the stage cache, with this run's records first and the rest marked."""
        added = [record | {"cached": True} for record in cached["history"][len(self.history) :]]
        return cached | {"history": self.history + added}

    def load(self) -> dict[str, Any] | None:
        """The folder's checkpoint, if it has one."""
        state = load_checkpoint(self._folder)
        self._logged_epochs = len(state["journal"]["history"]) if state else 0
        return state and upgrade_checkpoint(state, self._context.config.generator.kind)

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

    def save_within_epoch(self, state: dict[str, Any]) -> None:
        save_checkpoint(self._folder, state)

    def export(self, assess: Callable[[SavedModel, list[str]], Assessment]) -> None:
        """Finishes the folder. `assess` takes a model and its captions by beam search."""
        self._folder.write_json(HISTORY, self.history)
        prune_checkpoints(self._folder)
        write_results(self._folder, self._context, self._best, self.history[0], assess)


def _as_weights(content: torch.Tensor) -> dict[str, torch.Tensor]:
    return safetensors.torch.load(content.numpy().tobytes())


def _as_tensor(weights: bytes) -> torch.Tensor:
    """`torch.save` would write plain bytes as escaped text, which is larger."""
    return torch.frombuffer(bytearray(weights), dtype=torch.uint8)
