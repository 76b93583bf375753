"""`prepare` with uncaptioned photos and an image-text model."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

import rlcap
from rlcap.api.encoder_choice import choose_image_text_model
from rlcap.data.skipped import SkippedPhotos
from rlcap.data.store import Dataset, image_embeddings
from rlcap.data.training_record import TrainingRecord
from rlcap.models.encoder_names import encoder_name


def test_a_dataset_gains_both_and_keeps_its_splits_and_features(
    scene_data, scene_photos, uncaptioned_scenes, tiny_siglip, tmp_path
):
    before, out = Dataset(scene_data), shutil.copytree(scene_data, tmp_path / "data")
    extra = shutil.copytree(uncaptioned_scenes, tmp_path / "extra")
    new = len(list(extra.iterdir()))
    train, val, test = (before.column("path", before.rows(s))[0] for s in ("train", "val", "test"))
    shutil.copy(train, extra / "train.png")
    shutil.copy(val, extra / "val.png")
    Image.open(test).resize((160, 160)).save(extra / "test.jpg", quality=90)
    shutil.copy(min(uncaptioned_scenes.iterdir()), extra / "twice.png")
    (extra / "broken.jpg").write_bytes(b"no photo")

    summary = rlcap.prepare(scene_photos, out, uncaptioned=extra, image_text_model=str(tiny_siglip))
    assert summary["splits"] == {"train": 48, "val": 8, "test": 8, "uncaptioned": new}
    assert (summary["encoded"], summary["skipped_images"]) == (new, 1)
    after, rows = Dataset(out), np.arange(64)
    for column in ("id", "split", "references"):
        assert after.column(column, rows) == before.column(column, rows)
    np.testing.assert_array_equal(after.grids[rows], before.grids)
    record = TrainingRecord.empty().with_training_on(after)
    assert record.has_photos(after, after.uncaptioned_rows).all()
    assert not record.has_photos(after, np.arange(48, 64)).any()

    rlcap.prepare(scene_photos, tmp_path / "siglip", encoder=str(tiny_siglip))
    own = Dataset(tmp_path / "siglip")
    assert "embedding" not in own.table.column_names
    np.testing.assert_array_equal(own.embeddings, image_embeddings(own.vectors))
    np.testing.assert_allclose(after.embeddings[rows], own.embeddings, atol=0.05)

    written = (out / "dataset.arrow").stat().st_mtime_ns
    assert rlcap.prepare(scene_photos, out, uncaptioned=extra)["image_text_model"] == str(
        tiny_siglip
    )
    with pytest.raises(rlcap.UserError, match="Give --uncaptioned again"):
        rlcap.prepare(scene_photos, out)
    with pytest.raises(rlcap.UserError, match="has the image-text model"):
        rlcap.prepare(scene_photos, out, uncaptioned=extra, image_text_model="none")
    assert (out / "dataset.arrow").stat().st_mtime_ns == written


def test_uncaptioned_photos_that_got_captions_are_not_missed(
    scene_data, scene_photos, uncaptioned_scenes, tmp_path
):
    out = shutil.copytree(scene_data, tmp_path / "data")
    photos = shutil.copytree(scene_photos, tmp_path / "photos")
    rlcap.prepare(photos, out, uncaptioned=uncaptioned_scenes)

    def add_captions(paths):
        with (photos / "captions.csv").open("a", newline="") as table:
            for path in paths:
                shutil.copy(path, photos)
                csv.writer(table).writerow([path.name, "a shape", "train"])

    first, *others = sorted(uncaptioned_scenes.glob("*.png"))
    add_captions(others)
    with pytest.raises(rlcap.UserError, match="has 1 uncaptioned"):
        rlcap.prepare(photos, out)
    add_captions([first])
    summary = rlcap.prepare(photos, out)
    assert (summary["splits"]["train"], summary["encoded"]) == (60, 0)
    assert not len(Dataset(out).uncaptioned_rows)


@pytest.mark.parametrize(("folder", "message"), [("absent", "does not exist"), ("", "no photos")])
def test_a_folder_without_photos_is_refused(scene_photos, tmp_path, folder, message):
    with pytest.raises(rlcap.UserError, match=message):
        rlcap.prepare(scene_photos, tmp_path / "data", uncaptioned=tmp_path / folder)


@pytest.mark.parametrize(
    ("encoder", "expected"),
    [("smolvlm", "siglip2"), ("siglip2", "siglip2"), ("dinov2", "none"), ("vlm:/a/folder", "none")],
)
def test_by_default_nothing_is_downloaded_that_training_will_not_use(encoder, expected):
    assert choose_image_text_model(None, encoder_name(encoder), None) == encoder_name(expected)


def test_a_large_library_does_not_hide_the_loss_of_captioned_photos():
    skipped = SkippedPhotos(100, uncaptioned=10_000)
    for _ in range(150):
        skipped.add("broken", captions=0)
    skipped.check("")
    for _ in range(11):
        skipped.add("missing", captions=1)
    with pytest.raises(rlcap.UserError, match="11 of 100 photos"):
        skipped.check("")
