import shutil

import pytest

from rlcap import UserError
from rlcap.storage.folder import Folder
from rlcap.storage.formats import DATASET, EXPERIMENT, MODEL, RUN
from tests.commands import invoke
from tests.finished_runs import STORED, edit_json, finished_run

VLM = {"kind": "vlm", "prompt": "Describe it.", "rank": 4, "max_length": 20}
VLM |= {"base": {"name": "owner/name", "revision": "ab", "checksum": "cd"}}


def assert_refused(done, *parts):
    assert done.exit_code == 2, done.exception
    assert [part for part in parts if part not in done.stderr] == [], done.stderr


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("generator>hidden", "big", "generator.hidden is 'big'"),
        ("generator>hidden", True, "generator.hidden is True"),
        ("generator>hidden", ..., "generator.hidden is missing"),
        ("generator>hidden", 10**12, "generator.hidden is 1000000000000"),
        ("generator>hidden", 100_000, "hidden 100000"),
        ("generator>attention_heads", 3, "multiple of attention_heads"),
        ("generator", "lstm", "generator is 'lstm'"),  # this and the next fail in the migration
        ("generator", ..., "generator is missing"),
        ("generator", VLM | {"rank": "16"}, "generator.rank is '16'"),
        ("generator", VLM | {"base": {"name": "x"}}, "generator.base.revision is missing"),
        ("generator", {"kind": "gpt"}, "generator.kind is 'gpt'"),
        ("discriminator>filters", {"wide": 2}, "discriminator.filters.wide"),
        ("discriminator>filters", {"1": 10**6}, "sizes in discriminator"),
        ("decoding>beam", 0, "decoding.beam is 0"),
        ("vocabulary>2", None, "vocabulary.2 is None"),
        ("format_version", "2", "format_version"),
        ("", [], "must be a JSON object"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_model_manifest_is_refused_by_field(tmp_path, field, value, message):
    model = shutil.copytree(STORED / "model", tmp_path / "model")
    edit_json(model / "model.json", field, value)
    assert_refused(invoke("eval", model, "--data", STORED / "data"), "model.json", message)


@pytest.mark.parametrize(
    ("file", "field", "value", "message"),
    [
        ("run.json", "given", 5, "given is 5"),
        ("run.json", "command", ..., "command is missing"),
        ("run.json", "schedule.adversarial_epochs", ..., "schedule.adversarial_epochs is missing"),
        ("run.json", "policy.samples", "many", "policy.samples is 'many'"),
        ("result.json", "", "done", "should be a JSON object"),
        ("result.json", "score", "high", "score is 'high'"),
        ("result.json", "model>val/Bleu_4", ..., "model.val/Bleu_4 is missing"),
        ("result.json", "gallery>best>0>references", [], "gallery.best.0.references"),
        ("result.json", "trial", 3, "trial should be the number of one of trials"),
        ("history.json", "", {}, "should be a valid list"),
        ("history.json", "0>val/CIDEr", 10**400, "val/CIDEr should be a number"),
        ("history.json", "1>stage", ..., "1.stage is missing"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_file_of_a_run_is_refused_by_field(tmp_path, file, field, value, message):
    run = finished_run(tmp_path / "run", tmp_path)
    edit_json(run / file, field, value)
    assert_refused(invoke("report", run), file, message)


@pytest.mark.parametrize("command", ["train", "tune"])
def test_resuming_names_a_damaged_setting_in_the_manifest(tmp_path, command):
    run = shutil.copytree(STORED / "unfinished-run", tmp_path / "run")
    edit_json(run / "run.json", "batch_size", "big")
    assert_refused(invoke(command, "--out", run), "run.json", "batch_size is 'big'")


@pytest.mark.parametrize("kind", [DATASET, EXPERIMENT, MODEL, RUN], ids=lambda kind: kind.name)
@pytest.mark.parametrize(
    "content",
    [b"", b"7", b"{}", b'{"format_version": true}', b"[" * 5000 + b"]" * 5000, b"9" * 5000],
    ids=lambda content: str(content[:24]),
)
def test_a_manifest_without_a_format_version_is_refused(tmp_path, kind, content):
    (tmp_path / kind.manifest).write_bytes(content)
    with pytest.raises(UserError, match=f"{kind.manifest} is damaged"):
        Folder.at(tmp_path).read_manifest(kind)


@pytest.mark.parametrize(("name", "kind"), [("model", MODEL), ("unfinished-run", RUN)])
def test_unknown_fields_are_kept(tmp_path, name, kind):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    edit_json(folder / kind.manifest, "newer", {"field": [1]})
    assert Folder.at(folder).read_manifest(kind)["newer"] == {"field": [1]}
