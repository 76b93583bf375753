import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from rlcap.api.preparation import prepare
from rlcap.data import scenes
from rlcap.data.feature_cache import FeatureCache
from rlcap.data.photos import load_photo
from rlcap.data.readers import reading
from rlcap.data.store import TABLE, Dataset
from rlcap.models import encoder as encoder_module
from rlcap.runtime.devices import default_device
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder
from tests.data import samples
from tests.data.samples import draw_photos, write, write_table

ENCODER = "resnet18.a1_in1k"
loaded_once = cache(encoder_module.load_encoder)


@pytest.fixture(autouse=True)
def encoders(monkeypatch):
    """The name of each encoder that was asked for. The real one is loaded only once."""
    names = []

    def load(name, device):
        names.append(name)
        return loaded_once(name, device)

    monkeypatch.setattr(encoder_module, "load_encoder", load)
    return names


def photo_folder(folder, count=8):
    names = [f"{number:02}.jpg" for number in range(count)]
    draw_photos(folder, names)
    rows = [(name, f"A photo of number {name[:2]}") for name in names]
    write_table(folder / "captions.csv", [("image", "caption"), *rows])
    return folder


@pytest.fixture
def source(tmp_path):
    return photo_folder(tmp_path / "my photos")


@pytest.fixture
def run(source, tmp_path):
    return lambda **options: prepare(source, tmp_path / "data", encoder=ENCODER, **options)


def assert_rows_hold_their_own_photos(path):
    dataset, encoder = Dataset(path), loaded_once(ENCODER, default_device())
    pixels = np.stack(
        [load_photo(file, encoder.size) for file in dataset.table["path"].to_pylist()]
    )
    for stored, fresh in zip(
        (dataset.vectors, dataset.grids), encoder(torch.from_numpy(pixels)), strict=True
    ):
        # In bfloat16 the batch's size changes the last bits, so ask only which photo is nearest.
        stored, fresh = torch.tensor(stored).flatten(1).float(), fresh.cpu().flatten(1).float()
        assert torch.cdist(stored, fresh).argmin(1).tolist() == list(range(len(pixels)))


def test_a_dataset_holds_each_photos_features_and_captions(run, source):
    summary = run()
    assert (summary["images"], summary["captions"], summary["encoded"]) == (8, 8, 8)
    assert summary["lengths"] == {"mean": 5, "p95": 5, "max": 5}
    assert summary["unknown_rate"] == {"train": 0, "val": 0.2}
    for row in Dataset(summary["path"]).table.select(["id", "path", "references"]).to_pylist():
        assert row["path"] == str(source / row["id"])
        assert row["references"] == [f"A photo of number {row['id'][:2]}"]
    assert_rows_hold_their_own_photos(summary["path"])


def test_a_repeat_reads_no_photo_loads_no_encoder_and_writes_nothing(run, encoders, monkeypatch):
    first = run()
    files = list(Path(first["path"]).glob("d*"))
    stamps = [file.stat().st_mtime_ns for file in files]
    monkeypatch.delattr(hashlib, "file_digest")
    assert run() == first | {"encoded": 0}
    assert encoders == [ENCODER]
    assert [file.stat().st_mtime_ns for file in files] == stamps
    assert not list(Path(first["path"]).glob("*.partial"))


def test_only_new_and_changed_photos_are_encoded(run, source):
    run()
    photo_folder(source, count=9)
    draw_photos(source, ["other.jpg"])
    (source / "other.jpg").replace(source / "03.jpg")
    summary = run()
    assert (summary["images"], summary["encoded"]) == (9, 2)
    assert_rows_hold_their_own_photos(summary["path"])


def test_changed_captions_and_units_need_no_encoder(run, source, encoders):
    run()
    write(
        source / "captions.csv", (source / "captions.csv").read_text().replace("photo", "picture")
    )
    assert "picture" in Dataset(run()["path"]).words
    assert "p" in Dataset(run(unit="character")["path"]).words
    assert encoders == [ENCODER]


def test_an_interrupted_run_resumes(run, source, tmp_path, monkeypatch):
    photo_folder(source, count=12)
    add = FeatureCache.add

    def add_some_and_stop(cache, digests, vectors, grids):
        add(cache, digests[:5], vectors[:5], grids[:5])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(FeatureCache, "add", add_some_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run()
    with pytest.raises(UserError, match="unfinished"):
        Dataset(tmp_path / "data")
    assert run()["encoded"] == 7
    assert_rows_hold_their_own_photos(tmp_path / "data")


def test_a_few_bad_photos_are_skipped_with_their_reasons(run, source, encoders, capsys):
    (source / "01.jpg").unlink()
    (source / "02.jpg").write_bytes((source / "02.jpg").read_bytes()[:-200])
    write(source / "03.jpg", "<html>")
    summary = run()
    assert (summary["images"], summary["skipped_images"], summary["skipped_captions"]) == (5, 3, 3)
    assert set(summary["splits"]) == {"train", "val", "test"}
    messages = capsys.readouterr().err
    for reason in (
        "line 3: there is no 01.jpg",
        "02.jpg: it is damaged",
        "03.jpg: it is not a photo",
    ):
        assert reason in messages
    assert messages.index("no 01.jpg") < messages.index("Encoding")
    assert run() == summary | {"encoded": 0}
    assert encoders == [ENCODER]


@pytest.mark.parametrize("break_photo", [Path.unlink, lambda file: file.write_text(file.name)])
def test_many_bad_photos_stop_the_run_unless_allowed(run, source, encoders, break_photo):
    for file in sorted(source.glob("*.jpg"))[:4]:
        break_photo(file)
    with pytest.raises(UserError, match=r"(?s)4 of 8 photos.*00\.jpg.*--max-skipped"):
        run()
    assert not encoders
    assert run(max_skipped=4)["images"] == 4


def test_a_resized_copy_of_a_held_out_photo_leaves_training(run, source):
    Image.open(source / "00.jpg").resize((200, 150)).save(source / "01.jpg", quality=70)
    table = "image,caption,split\n00.jpg,A,train\n01.jpg,B,val\n02.jpg,C,train"
    write(source / "captions.csv", table)
    summary = run()
    assert summary["splits"] == {"train": 1, "val": 1, "unused": 1}
    assert summary["leaks"] == [f"{source}/00.jpg (train), {source}/01.jpg (val)"]


def test_copies_stay_in_one_of_the_splits_that_rlcap_makes(run, source):
    rows = [("image", "caption")]
    for photo in sorted(source.glob("*.jpg")):
        for width in (64, 100, 300):
            name = f"{photo.stem} {width}.png"
            Image.open(photo).resize((width, width)).save(source / name)
            rows.append((name, "A photo"))
    write_table(source / "captions.csv", rows)
    table = Dataset(run()["path"]).table.select(["id", "split"]).to_pylist()
    assert len({(row["id"][:2], row["split"]) for row in table}) == 8
    assert {row["split"] for row in table} == {"train", "val", "test"}


def test_a_dataset_is_not_replaced_while_a_run_reads_it(run, source):
    folder = Folder.at(run()["path"])
    photo_folder(source, count=9)
    with reading(folder, TABLE), pytest.raises(UserError, match="A run is training on"):
        run()
    assert len(Dataset(folder.path).table) == 8
    assert (run()["images"], run()["encoded"]) == (9, 0)


def test_an_encoder_without_a_grid_is_refused(source, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **_: create(name, num_classes=0))
    with pytest.raises(UserError, match="has no grid of features"):
        prepare(source, tmp_path / "data", encoder="pit_ti_224")


def test_a_subset_encodes_only_its_own_photos(run):
    summary = run(subset=(2, 2))
    assert (summary["splits"]["train"], summary["splits"]["val"]) == (2, 2)
    assert summary["encoded"] == summary["images"] < 8


def test_a_dataset_is_not_overwritten_by_another_encoder_or_other_photos(run, source, tmp_path):
    first = run()
    with pytest.raises(UserError, match=f"prepared with {ENCODER}, not dinov2"):
        prepare(source, first["path"], encoder="dinov2")
    assert prepare(source, first["path"])["encoder"] == ENCODER
    draw_photos(tmp_path / "other", ["x.jpg"])
    other = write(tmp_path / "other/x.csv", "image,caption\nx.jpg,A dog")
    with pytest.raises(UserError, match="other photos"):
        prepare(other, first["path"], encoder=ENCODER)
    assert Dataset(first["path"]).fingerprint == first["fingerprint"]


def test_sentences_without_spaces_are_not_taken_for_words(run, source):
    rows = [(f"{number:02}.jpg", "一只狗在草地上跑") for number in range(4)]
    write_table(source / "captions.csv", rows)
    with pytest.raises(UserError, match="--unit character"):
        run()
    assert run(unit="character")["lengths"]["max"] == 8


def test_scenes_are_saved_as_photos_even_into_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "SPLIT_SIZES", {"train": 3, "val": 1, "test": 1})
    monkeypatch.chdir(tmp_path)
    summary = prepare("scenes", "scenes", encoder=ENCODER)
    assert (summary["splits"], summary["captions"]) == (scenes.SPLIT_SIZES, 25)
    assert_rows_hold_their_own_photos("scenes")
    assert prepare("scenes", "scenes", encoder=ENCODER)["encoded"] == 0


def test_a_folder_is_preferred_to_the_named_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(photo_folder(tmp_path / "scenes", count=3).parent)
    assert prepare("scenes", "data", encoder=ENCODER)["images"] == 3


@pytest.mark.parametrize("writers", [samples.WITH_SPLITS, samples.WITHOUT_SPLITS])
def test_flickr8ks_captions_give_the_same_dataset_in_every_format(shared_data, tmp_path, writers):
    official = shared_data / "flickr8k"
    lines = (official / "Flickr8k_text/Flickr8k.token.txt").read_text().splitlines()[:60]
    splits = ["train"] * 40 + ["val"] * 10 + ["test"] * 10
    rows = [
        (line.partition("#")[0], line.partition("\t")[2], split)
        for line, split in zip(lines, splits, strict=True)
    ]

    def place(folder, names):
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).symlink_to(official / "Flicker8k_Dataset" / name)

    fingerprints = set()
    for writer in writers:
        writer(tmp_path / writer.__name__, rows, place)
        summary = prepare(tmp_path / writer.__name__, tmp_path / "data", encoder=ENCODER)
        assert (summary["images"], summary["captions"]) == (12, 60)
        fingerprints.add(summary["fingerprint"])
    assert len(fingerprints) == 1


def test_the_coco_sample_works_as_it_is(shared_data, tmp_path):
    summary = prepare(shared_data / "coco-sample", tmp_path, encoder=ENCODER, subset=(2, 1))
    assert summary["splits"] == {"train": 2, "val": 1, "test": 25}
    for row in Dataset(tmp_path).table.select(["id", "path"]).to_pylist():
        assert row["id"] == str(int(Path(row["path"]).stem))
