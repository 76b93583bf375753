"""What a run or a trial keeps in its folder: its history, its checkpoint and its best models."""

import io
import pickle
from typing import Any

import torch
from tensorboardX import SummaryWriter

from rlcap.errors import UserError
from rlcap.models.saved import SavedModel
from rlcap.runs import HISTORY, RESULT
from rlcap.storage import Folder
from rlcap.training.job import Job
from rlcap.training.schedule import Stage
from rlcap.training.weights import Weights

_CHECKPOINT = "checkpoint.pt"
_OF_A_MODEL = ("stage", "epoch", "val/")


class Journal:
    def __init__(self, folder: Folder, job: Job) -> None:
        self._folder, self._job = folder, job
        self._metric = f"val/{job.config.validation.metric}"
        self.history: list[dict[str, Any]] = []
        # The weights and the record of the best epoch: "model" of all, "pretrained" before D.
        self._best: dict[str, dict[str, Any]] = {}

    def add(self, record: dict[str, Any], weights: Weights | None) -> None:
        """Adds an epoch's record, and keeps the weights it validated if they are the best yet."""
        self.history.append(record)
        if weights and (not self._best or record[self._metric] > self.best_score()):
            # As a tensor, since `torch.save` would write bytes as escaped text.
            content = torch.frombuffer(bytearray(weights.content), dtype=torch.uint8)
            self._best["model"] = {"weights": content, "record": record}
            if record["stage"] != Stage.ADVERSARIAL:
                self._best["pretrained"] = self._best["model"]

    def best_score(self) -> float:
        return self._best["model"]["record"][self._metric]

    def best_weights(self, name: str = "model") -> Weights:
        return Weights(0, self._best[name]["weights"].numpy().tobytes())

    def get_state(self) -> dict[str, Any]:
        return {"history": list(self.history), "best": dict(self._best)}

    def set_state(self, state: dict[str, Any]) -> None:
        self.history, self._best = list(state["history"]), dict(state["best"])

    def checkpoint(self) -> dict[str, Any] | None:
        if not self._folder.has(_CHECKPOINT):
            return None
        try:
            return torch.load(io.BytesIO(self._folder.read(_CHECKPOINT)), weights_only=True)
        except (RuntimeError, ValueError, EOFError, pickle.UnpicklingError) as error:
            raise UserError(
                f"{self._folder}/{_CHECKPOINT} is damaged. Delete it to train from the start."
            ) from error

    def save(self, state: dict[str, Any]) -> None:
        """Writes the curves and then the checkpoint, so that no saved epoch lacks its record."""
        self._folder.write_json(HISTORY, self.history)
        with SummaryWriter(
            str(self._folder / "events"), filename_suffix=f".{len(self.history):05}"
        ) as out:
            for name, value in self.history[-1].items():
                if "/" in name:
                    out.add_scalar(name, value, len(self.history))
        with self._folder.create(_CHECKPOINT) as file:
            torch.save(state, file)

    def export(self) -> None:
        """Writes the models, and then the result, which marks the folder as finished."""
        job, config = self._job, self._job.config
        records = {name: best["record"] for name, best in self._best.items()}
        # A model may be shared, so it names none of the user's folders.
        settings = config.model_dump(
            mode="json", exclude={"data", "start_from", "resources", "search"}
        )
        for name, record in records.items():
            scores = {key: value for key, value in record.items() if key.startswith(_OF_A_MODEL)}
            SavedModel(
                self.best_weights(name).content,
                job.architecture,
                job.vocabulary,
                job.dataset.encoder,
                config.validation.beam,
                {"config": settings, "validation": scores},
            ).save(self._folder / name)
        columns = (job.dataset.column(name, job.example_rows) for name in ("path", "references"))
        examples = [{"path": path, "references": own} for path, own in zip(*columns, strict=True)]
        self._folder.write_json(
            RESULT,
            {
                "metric": config.validation.metric,
                "score": self.best_score(),
                **records,
                "validation_images": len(job.validation_rows),
                "adversarial_epochs": config.schedule.adversarial_epochs,
                "examples": examples,
            },
        )
