"""Brings what earlier releases stored into today's form, in memory. The files stay as they are.

This is the only module that knows how format versions differ.
"""

from typing import Any

import pyarrow as pa

Fields = dict[str, Any]

# What earlier runs did, before there were settings for it.
_RUN_SETTINGS_IN_1: Fields = {
    "decoding.method": "beam",
    "decoding.length_bonus": 0,
    "discriminator.weight_decay": 0,
    "discriminator.max_accuracy": None,
    "policy.weight_decay": 0,
}
_RUN_SETTINGS_IN_2: Fields = {
    "generator.kind": "lstm",
    "generator.keep_spelling": False,
    "validation.unseen_only": False,
}
_RUN_SETTINGS_IN_3: Fields = {
    "policy.temperature": 1,
    "reward.match": 0,
}
_RUN_SETTINGS_IN_4: Fields = {
    "reward.match_centering": 0,
    "decoding.candidates": 10,
    "decoding.samples": 48,
}
_RUN_SETTINGS_IN_6: Fields = {"generator.word_match": False}
_SEGMENT_STEPS_IN_7 = {"vlm": 40, "lstm": 1000}


def upgrade_run(manifest: Fields) -> Fields:
    """For `run.json`. It has no `command` if the run was stopped before it started."""
    if "command" not in manifest:
        return manifest
    if manifest["format_version"] == 1:
        manifest = _RUN_SETTINGS_IN_1 | manifest
    if manifest["format_version"] <= 2:
        manifest = _RUN_SETTINGS_IN_2 | manifest
    if manifest["format_version"] <= 3:
        manifest = _RUN_SETTINGS_IN_3 | manifest
    if manifest["format_version"] <= 4:
        manifest = _RUN_SETTINGS_IN_4 | manifest
    if manifest["format_version"] <= 6:
        manifest = _RUN_SETTINGS_IN_6 | manifest
    return manifest


def upgrade_model(manifest: Fields) -> Fields:
    """For `model.json`. Version 1 has no D.

    Versions 1 and 2 are LSTMs on the scoring tokenizer's words, with no checksums. So they list no
    training record either. Before version 5, consensus has the sizes of `DecodingOptions`.
    Before version 6, a model names no image-text model. Before version 7, an LSTM has no
    `word_match`, which is left out so that a captioned library still knows the model.
    """
    if manifest["format_version"] == 1:
        manifest = manifest | {"discriminator": None, "decoding": {"beam": manifest["beam"]}}
    if manifest["format_version"] <= 2:
        manifest = manifest | {
            "generator": {"kind": "lstm", "tokens": None} | manifest["generator"],
            "checksums": {},
        }
    if manifest["format_version"] <= 5:
        manifest = manifest | {"image_text_model": None}
    return manifest


def upgrade_dataset_table(table: pa.RecordBatch) -> pa.RecordBatch:
    """Version 1 has no signatures of its photos. They become nulls, which `prepare` fills in."""
    if "signature" in table.column_names:
        return table
    return table.append_column("signature", pa.nulls(len(table), pa.binary()))


def upgrade_dataset_metadata(about: Fields) -> Fields:
    """Versions 1 and 2 have no image-text model. `prepare` decides on one when it runs again."""
    return {"image_text_model": None} | about


def upgrade_checkpoint(state: Fields, generator_kind: str) -> Fields:
    """Version 1 did not keep the best epochs' validation captions. They become an empty list.

    Up to version 7, the position within an epoch counts segments, and not steps.
    """
    for best in state["journal"]["best"].values():
        best.setdefault("captions", [])
    if "within_epoch" in state:
        segments, totals = state.pop("within_epoch")
        state["position"] = segments * _SEGMENT_STEPS_IN_7[generator_kind], totals
    return state


def upgrade_result(result: Fields) -> Fields:
    """For `result.json`. Up to version 3, scores are by beam search and tests ignore the choosing.

    Version 1 kept no validation captions to make a gallery from, so the examples make one.
    """
    result, rounds = {"decoding": "beam"} | result, result["adversarial_epochs"]
    if "trials" in result:
        result.setdefault("trial_metric", result["metric"])
        # These counts err on the safe side, since they repeat the epochs that trials share.
        trials, setting = result["trials"], "schedule.adversarial_epochs"
        counts = [trial["settings"].get(setting) for trial in trials]
        rounds = sum(count if isinstance(count, int) else rounds for count in counts)
        epochs = sum(trial.get("epochs", 1) for trial in trials)
        result["trials"] = [
            {"seconds_alone": trial["seconds"]}
            | trial
            | ({"lead": _upgrade_test(trial["lead"], epochs)} if "lead" in trial else {})
            for trial in trials
        ]
    if "gain" in result:
        result["gain"] = {name: _upgrade_test(t, rounds) for name, t in result["gain"].items()}
    if "gallery" not in result:
        columns = result["examples"], result["pretrained"]["captions"], result["model"]["captions"]
        rows = zip(*columns, strict=True)
        result["gallery"] = {"some": [p | {"before": b, "after": a} for p, b, a in rows]}
    return result


def _upgrade_test(test: Fields, candidates: int) -> Fields:
    """Adds what `significance.after_choosing` needs to widen a plain 95% interval."""
    low, high = test["interval"]
    return {"standard_error": (high - low) / 2 / 1.96, "candidates": candidates} | test
