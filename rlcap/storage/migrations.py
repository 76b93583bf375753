"""Brings what earlier releases stored into today's form, in memory. The files stay as they are.

This is the only module that knows how format versions differ.
"""

from typing import Any

Fields = dict[str, Any]

# What runs of version 1 did, before there were settings for it.
_RUN_SETTINGS_IN_1 = {
    "decoding.method": "beam",
    "decoding.length_bonus": 0,
    "discriminator.weight_decay": 0,
    "discriminator.max_accuracy": None,
    "policy.weight_decay": 0,
}


def upgrade_run(manifest: Fields) -> Fields:
    """For `run.json`. It has no `command` if the run was stopped before it started."""
    if "command" not in manifest:
        return manifest
    if manifest["format_version"] == 1:
        manifest = _RUN_SETTINGS_IN_1 | manifest
    if manifest["format_version"] <= 2:
        manifest = {"generator.kind": "lstm"} | manifest
    return manifest


def upgrade_model(manifest: Fields) -> Fields:
    """For `model.json`. Version 1 has no D. Versions 1 and 2 are LSTMs, with no checksums."""
    if manifest["format_version"] == 1:
        manifest = manifest | {"discriminator": None, "decoding": {"beam": manifest["beam"]}}
    if manifest["format_version"] <= 2:
        manifest = manifest | {
            "generator": {"kind": "lstm"} | manifest["generator"],
            "checksums": {},
        }
    return manifest


def upgrade_checkpoint(state: Fields) -> Fields:
    """Version 1 did not keep the best epochs' validation captions. They become an empty list."""
    for best in state["journal"]["best"].values():
        best.setdefault("captions", [])
    return state


def upgrade_result(result: Fields) -> Fields:
    """For `result.json`. Without those captions there is no gallery, so the examples make one."""
    if "gallery" in result:
        return result
    columns = result["examples"], result["pretrained"]["captions"], result["model"]["captions"]
    rows = zip(*columns, strict=True)
    return result | {"gallery": {"some": [p | {"before": b, "after": a} for p, b, a in rows]}}
