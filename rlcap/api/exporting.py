"""`export`: a pre-trained generator as a folder that plain transformers loads."""

import hashlib
import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError

from rlcap.api.evaluation import evaluate
from rlcap.generators.building import base_of
from rlcap.generators.options import DecodingOptions
from rlcap.generators.saved import SavedModel
from rlcap.metrics.scorer import METRICS
from rlcap.models.vlm.licence import licence_fields, licence_files
from rlcap.report.model_card import ExportSummary, model_card
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike

_CHECKSUMS = "rlcap_export.json"


def export(
    model: PathLike, out: PathLike, *, data: PathLike | None = None, split: str = "test"
) -> dict[str, Any]:
    """Writes the folder `out`, and returns what its model card says.

    The card's scores are on `split` of `data`. Without `data` they are the model's validation
    scores by beam search, or None if it has none that were taken without house rules.
    """
    if not (folder := Folder.at(out)).is_local:
        raise UserError(f"{out} is not on this machine. Export to a local folder, and upload it.")
    target, saved = Path(folder.path), SavedModel.open(model)
    if not (base := base_of(saved.generator.architecture)):
        raise UserError(
            f"{model} is an LSTM, and transformers has no such model, so it cannot be exported. "
            "Run it with `rlcap caption`, `rlcap serve` or `rlcap.Captioner`, or train the "
            "pre-trained generator: `rlcap prepare --encoder smolvlm`."
        )
    _check_replaceable(target)
    from rlcap.generators.vlm.merging import save_merged  # slow to import

    own = saved.decoding
    search = replace(own, method="beam", ban=(), max_characters=None)
    exported = replace(saved, decoding=search)
    scores, scored_on = _scores(exported, data, split, own)
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".rlcap-", dir=target.parent) as scratch:
        new, licence = Path(scratch, "new"), licence_fields(base)
        try:
            square = save_merged(exported, base, new)
        except SafetensorError as error:
            raise UserError(f"Cannot write {out} ({error}). Check the free space.") from error
        summary = ExportSummary(
            licence.get("license_name") or licence.get("license"),
            f"beam search of width {search.beam}, with a length bonus of {search.length_bonus:g}",
            _left_behind(own),
            scores,
            scored_on,
            square,
        )
        (new / "README.md").write_text(model_card(base, licence, summary), "utf-8")
        for file in licence_files(base):
            shutil.copyfile(file, new / file.name)
        for file in new.glob("*.safetensors"):  # they are created for their owner alone
            shutil.copymode(new / "README.md", file)
        (new / _CHECKSUMS).write_text(json.dumps(_checksums(new), indent=1))
        _replace(target, new, Path(scratch, "old"))
    return summary._asdict()


def _scores(
    model: SavedModel, data: PathLike | None, split: str, own: DecodingOptions
) -> tuple[dict[str, float] | None, str | None]:
    """The scores of the export's decoding, and the photos that they were taken on."""
    if data is not None:
        scores = evaluate(model, data, split=split)
        photos = f"{scores['images']:,} photos of a {split} split"
        return {name: scores[name] for name in METRICS}, photos
    key = "validation" if own.method == "beam" else "beam_validation"
    validation = model.provenance.get(key) or {}
    if not _has_rules(own) and all(f"val/{name}" in validation for name in METRICS):
        photos = "the validation photos, which also chose the model"
        return {name: validation[f"val/{name}"] for name in METRICS}, photos
    return None, None


def _has_rules(options: DecodingOptions) -> bool:
    return bool(options.ban or options.max_characters)


def _left_behind(options: DecodingOptions) -> list[str]:
    """House rules are only named, since a list of banned phrases may be private."""
    method, has_rules = options.method, _has_rules(options)
    features = {
        "Consensus decoding, which this model uses in rlcap": method == "consensus",
        "Reranking by an image-text model, which this model uses in rlcap": method == "rerank",
        "This model's house rules: banned phrases and the limit on characters": has_rules,
        "The confidence of each caption": True,
        "Putting a photo's transparency on white, and converting CMYK by its colour profile": True,
    }
    return [feature for feature, is_lost in features.items() if is_lost]


def _checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for file in sorted(set(folder.iterdir()) - {folder / _CHECKSUMS}):
        checksums[file.name] = "not a file"
        if file.is_file():
            with file.open("rb") as content:
                checksums[file.name] = hashlib.file_digest(content, "sha256").hexdigest()
    return checksums


def _check_replaceable(target: Path) -> None:
    """Only an empty folder is replaced, or an earlier export that nobody has added to or edited."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    recorded = None
    with suppress(OSError, ValueError):
        recorded = json.loads((target / _CHECKSUMS).read_bytes())
    if not isinstance(recorded, dict):
        raise UserError(f"{target} exists and is not an earlier export. Choose a new folder.")
    if changed := [name for name, own in _checksums(target).items() if recorded.get(name) != own]:
        raise UserError(
            f"{target / changed[0]} was added or edited after the earlier export, and would be "
            "lost. Move it away, or choose a new folder."
        )


def _replace(target: Path, new: Path, old: Path) -> None:
    _check_replaceable(target)  # again, since exporting takes a while
    try:
        if target.exists():
            shutil.copymode(target, new)
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
