import io
import itertools
import struct
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps

from rlcap.data.photos import PhotoError, find_photos, load_batches, load_photo
from tests.data.samples import draw_photos, write

SIZE = 16
QUARTERS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [128, 128, 128]]], np.uint8)
PICTURE = Image.fromarray(QUARTERS).resize((96, 64), Image.Resampling.NEAREST)


def quarters(photo):
    """The colour in the middle of each quarter."""
    pixels = load_photo(photo, SIZE)
    assert (pixels.shape, pixels.dtype) == ((SIZE, SIZE, 3), np.uint8)
    return pixels[4::8, 4::8].astype(int)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("RGB", suffix) for suffix in ("jpg", "png", "webp", "avif", "bmp", "tif", "jp2", "ppm")]
    + [("CMYK", "jpg"), ("CMYK", "tif"), ("P", "gif"), ("RGBA", "png"), ("LAB", "tif")],
)
def test_every_format_and_mode_shows_the_same_colours(tmp_path, mode, suffix):
    PICTURE.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / f"x.{suffix}")
    np.testing.assert_allclose(quarters(tmp_path / f"x.{suffix}"), QUARTERS, atol=16)


@pytest.mark.parametrize(
    ("level", "suffix"),
    [
        (np.uint8(128), "jpg"),
        (np.uint16(32896), "png"),
        (np.uint16(32896), "pgm"),
        (np.float32(0.5), "tif"),
    ],
)
def test_gray_of_any_depth_is_the_same_gray(tmp_path, level, suffix):
    Image.fromarray(np.full((20, 20), level)).save(tmp_path / f"x.{suffix}")
    assert (quarters(tmp_path / f"x.{suffix}") == 128).all()


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparency_shows_white(tmp_path, mode, options):
    Image.new(mode, (20, 20)).save(tmp_path / "x.png", **options)
    assert (quarters(tmp_path / "x.png") == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_a_photo_taken_sideways_is_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(tmp_path / f"x.{suffix}", exif=exif.tobytes())
    np.testing.assert_allclose(quarters(tmp_path / f"x.{suffix}"), QUARTERS, atol=8)
    with Image.open(tmp_path / f"x.{suffix}") as opened:
        np.testing.assert_allclose(quarters(opened), QUARTERS, atol=8)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_even_beside_a_mistyped_tag(tmp_path, orientation):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: orientation, ExifTags.Base.Make: "Camera"})
    PICTURE.save(tmp_path / "clean.png", exif=exif)
    make, resolution = (
        struct.pack(">H", tag) for tag in (ExifTags.Base.Make, ExifTags.Base.XResolution)
    )
    PICTURE.save(tmp_path / "odd.png", exif=exif.tobytes().replace(make, resolution))
    with Image.open(tmp_path / "clean.png") as clean:
        expected = quarters(ImageOps.exif_transpose(clean))
    np.testing.assert_array_equal(quarters(tmp_path / "odd.png"), expected)


def test_a_colour_profile_is_applied_and_a_damaged_one_ignored(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    for profile, expected in [(swapped, QUARTERS[..., ::-1]), (b"damaged", QUARTERS)]:
        PICTURE.save(tmp_path / "x.png", icc_profile=profile)
        np.testing.assert_allclose(quarters(tmp_path / "x.png"), expected, atol=2)


def test_heic_is_read_upright_and_refused_if_truncated():
    file = Path(__file__).with_name("sideways.heic")  # PICTURE on its side, with orientation 6
    np.testing.assert_allclose(quarters(file), QUARTERS, atol=8)
    with pytest.raises(PhotoError, match="it is"):
        load_photo(file.read_bytes()[:-40], SIZE)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_in_a_16_bit_gray_file_show_the_picture(tmp_path, bits, suffix):
    gray = PICTURE.convert("L")
    levels = np.rint(np.asarray(gray) * ((2**bits - 1) / 255)).astype(np.uint16)
    Image.fromarray(levels).save(tmp_path / f"x.{suffix}")
    np.testing.assert_allclose(quarters(tmp_path / f"x.{suffix}"), quarters(gray), atol=1)


def png_16_bit_rgb(levels):
    height, width, _ = levels.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels)
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, b"IDAT" + zlib.compress(rows), b"IEND")
    )


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_fewer_bits_in_a_16_bit_colour_file_show_the_picture(bits):
    levels = np.rint(np.asarray(PICTURE) * ((2**bits - 1) / 255))
    np.testing.assert_allclose(quarters(png_16_bit_rgb(levels)), QUARTERS, atol=1)


def test_a_dark_picture_that_was_converted_to_16_bits_stays_dark():
    levels = np.full((20, 20, 3), 10 * 257, np.uint16)
    assert (quarters(png_16_bit_rgb(levels)) == 10).all()
    assert (quarters(Image.fromarray(levels[..., 0])) == 10).all()


def test_bytes_and_open_files_give_the_same_pixels_and_stay_open(tmp_path):
    PICTURE.save(path := tmp_path / "x.png")
    content = path.read_bytes()
    with path.open("rb") as file, path.open() as text:
        for photo in (content, bytearray(content), io.BytesIO(content), file, file):
            np.testing.assert_array_equal(load_photo(photo, SIZE), load_photo(path, SIZE))
        with pytest.raises(PhotoError, match=r"x\.png: the file must be open in binary mode"):
            load_photo(text, SIZE)
    with pytest.raises(PhotoError, match=r"^The photo of 6 bytes: it is not a photo"):
        load_photo(b"<html>", SIZE)


def test_paths_images_and_arrays_give_the_same_pixels(tmp_path):
    PICTURE.save(tmp_path / "x.png")
    array = np.asarray(PICTURE)
    for photo in (str(tmp_path / "x.png"), array, array / 255, array.astype(np.int64)):
        np.testing.assert_array_equal(load_photo(photo, SIZE), load_photo(PICTURE, SIZE))


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.zeros((3, 20, 20), np.uint8), "shape must be"),
        (np.full((20, 20, 3), 200.0), "between 0 and 1"),
        (np.zeros((0, 20, 3), np.uint8), "no pixels"),
    ],
)
def test_an_array_that_is_no_picture_is_refused(array, reason):
    with pytest.raises(PhotoError, match=f"array of shape.*{reason}"):
        load_photo(array, SIZE)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_truncated_photo_is_refused(tmp_path, suffix):
    draw_photos(tmp_path, [f"x.{suffix}"])
    file = tmp_path / f"x.{suffix}"
    file.write_bytes(file.read_bytes()[:-200])
    with pytest.raises(PhotoError, match=f"x.{suffix}: it is"):
        load_photo(file, SIZE)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_a_huge_photo_is_refused_from_its_header(tmp_path, side):
    PICTURE.save(tmp_path / "x.png")
    content = (tmp_path / "x.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    checksum = struct.pack(">I", zlib.crc32(header))
    (tmp_path / "x.png").write_bytes(content[:12] + header + checksum + content[33:])
    with pytest.raises(PhotoError, match="over 150,000,000 pixels"):
        load_photo(tmp_path / "x.png", SIZE)


def test_batches_keep_their_order_and_go_on_past_a_broken_photo(tmp_path):
    photos = [
        PICTURE,
        tmp_path / "gone.jpg",
        write(tmp_path / "page.jpg", "<html>"),
        PICTURE,
        PICTURE,
    ]
    batches = list(load_batches(photos, partial(load_photo, size=SIZE), 2))
    assert [[photo for photo, _ in batch] for batch in batches] == [
        photos[:2],
        photos[2:4],
        photos[4:],
    ]
    assert str(batches[0][1][1]) == f"{photos[1]}: no such file or directory."
    assert "not a photo" in str(batches[1][0][1])
    np.testing.assert_array_equal(batches[2][0][1], load_photo(PICTURE, SIZE))


def test_batches_read_only_a_little_ahead():
    taken = itertools.count()
    next(load_batches((PICTURE for _ in taken), partial(load_photo, size=SIZE), 4))
    assert next(taken) <= 12


def test_folders_are_searched_in_sorted_order_and_files_taken_as_given(tmp_path):
    for name in ("z.jpg", "a/b.PNG", "a/._b.PNG", "a.heic", "notes.txt", ".cache/c.jpg"):
        write(tmp_path / name, "")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    names = ["a/b.PNG", "a.heic", "z.jpg", "notes.txt"]
    assert list(find_photos([tmp_path, tmp_path / "notes.txt"])) == [tmp_path / n for n in names]
