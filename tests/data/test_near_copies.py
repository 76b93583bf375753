import io
import itertools
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks.copies import ALTERATIONS, document, flat, mug, opened, screenshot, shirt, speck
from rlcap.data import near_copies
from rlcap.data.near_copies import SIGNATURE_BYTES, copy_groups, find_copies, signature
from rlcap.data.photos import PhotoError, find_photos
from rlcap.data.scenes import scenes

MILD = [kind for kind in ALTERATIONS if not ("size" in kind and "JPEG" in kind)]
STORED = (
    "7bdb6d794b6b79a363b36687ed6f51e3b95b7553c8c4f1e09816af657ed2d651"
    "96065537b8dd75af8a1f43d7f174b55383b211b1745cd4128051c30fa701113f"
    "46b385da7e68f287b4e3a7fbd1d165494be87a3c585cddf3f5139298ab9abc07"
    "d6e6b2de5255781c691967f4a3163e798bfbe09d71d98179c062e3a4e4b2ba3b"
)


def signatures(photos):
    return np.stack([np.frombuffer(signature(photo), np.uint8) for photo in photos])


def random_signatures(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, SIGNATURE_BYTES), np.uint8)


def flipped(rows, share, rng):
    return rows ^ np.packbits(rng.random((len(rows), 8 * SIGNATURE_BYTES)) < share, axis=1)


def slow_matches(first, second):
    differing = np.unpackbits(first, axis=1)[:, None] != np.unpackbits(second, axis=1)
    return (
        (differing[..., :64].sum(-1) <= 20)
        & (differing[..., :768].sum(-1) <= 153)
        & (differing[..., 768:].sum(-1) <= 51)
    )


def pattern():
    """Pixels that depend on no drawing or resizing code."""
    y, x = np.mgrid[:256, :256]
    planes = [(x // 24 * (y // 20) * 37) % 256, (x * x + 3 * y * y) // 200 % 256, x ^ y]
    return np.stack(planes, axis=-1).astype(np.uint8)


def small_jpeg(shift):
    image, file = Image.new("RGB", (96, 96), "white"), io.BytesIO()
    ImageDraw.Draw(image).ellipse((5 + shift, 20, 45 + shift, 70), "yellow")
    image.save(file, "JPEG")
    return file


def with_badge(colour):
    image = shirt("white", 0, 0.1)
    ImageDraw.Draw(image).regular_polygon((170, 200, 14), 5, fill=colour)
    return image


LOOK_ALIKES = {
    "colour": lambda: [mug(colour) for colour in ("red", "darkred", "navy", "black", "beige")],
    "placement": lambda: [mug("red"), mug("red", shift=0.01), mug("red", scale=1.03)],
    "small shift": lambda: map(small_jpeg, range(0, 10, 2)),
    "print": lambda: [shirt("navy", seed, 0.2) for seed in range(6)],
    "colour of a print": lambda: map(with_badge, ("red", "green", "royalblue")),
    "text": lambda: [draw(seed) for draw in (document, screenshot) for seed in range(3)],
    "flat": lambda: map(flat, [(0, 0, 0), (255, 255, 255), (240, 240, 240), (255, 255, 235)]),
    "near-blank": lambda: [flat((255, 255, 255)), speck(2, 2), speck(2, 3)],
    "noise": lambda: np.random.default_rng(0).integers(0, 256, (4, 96, 96, 3), np.uint8),
    "scenes": lambda: [scene.draw() for scene in scenes()["val"][:15]],
}


@pytest.fixture
def borderline(monkeypatch):
    """Chains of signatures with links near the thresholds, and repeats, over many blocks."""
    monkeypatch.setattr(near_copies, "_BLOCK_ROWS", 7)
    monkeypatch.setattr(near_copies, "_BLOCK_COLUMNS", 16)
    rng, links = np.random.default_rng(1), [random_signatures(12)]
    for _ in range(9):
        links.append(flipped(links[-1], 0.18, rng))
    crowd = flipped(links[0][[0] * 50], 0.08, rng)
    return rng.permutation(np.concatenate([*links, links[3], crowd]))


def test_the_stored_format_does_not_change():
    assert signature(pattern()).hex() == STORED
    assert len(STORED) == 2 * SIGNATURE_BYTES


@pytest.mark.parametrize("kind", MILD)
def test_an_altered_copy_is_found(kind):
    originals = [mug("teal"), shirt("red", 0, 0.2), flat((200, 30, 90))]
    copies = signatures(map(ALTERATIONS[kind], originals))
    assert find_copies(copies, signatures(originals)).all()


@pytest.mark.parametrize("kind", LOOK_ALIKES)
def test_look_alikes_are_not_copies(kind):
    labels = copy_groups(signatures(LOOK_ALIKES[kind]()))
    assert sorted(labels) == list(range(len(labels)))


def test_real_photos_group_with_their_own_copies_only(shared_data):
    paths = list(itertools.islice(find_photos([shared_data / "coco-sample"]), 6))
    copies = [ALTERATIONS["1/4 size, JPEG 75"](opened(path)) for path in paths]
    originals, altered = copy_groups(signatures([*paths, *copies])).reshape(2, 6)
    assert len(set(originals)) == 6
    assert originals.tolist() == altered.tolist()


def test_an_unreadable_photo_raises_photo_error():
    with pytest.raises(PhotoError, match="not a photo"):
        signature(io.BytesIO(b"plain text"))


def test_find_copies_agrees_with_comparing_every_pair(borderline):
    queries, known = borderline[::2], borderline[1::2]
    expected = slow_matches(queries, known).any(axis=1)
    assert 0 < expected.sum() < len(expected)
    assert find_copies(queries, known).tolist() == expected.tolist()


def test_copy_groups_are_the_connected_components_in_any_order(borderline):
    matches = slow_matches(borderline, borderline)
    connected = matches.copy()
    for row in range(len(connected)):  # Warshall's transitive closure
        connected |= connected[:, [row]] & connected[row]
    assert (connected != matches).any()
    assert not connected.all()
    for order in (slice(None), slice(None, None, -1)):
        labels = copy_groups(borderline[order])[order]
        assert np.array_equal(labels[:, None] == labels, connected)


def test_empty_inputs():
    some, none = random_signatures(3), random_signatures(0)
    assert find_copies(some, none).tolist() == [False] * 3
    assert find_copies(none, some).shape == find_copies(none, none).shape == (0,)
    assert copy_groups(none).shape == (0,)


@pytest.mark.parametrize(
    "wrong", [np.zeros((2, 64), np.uint8), np.zeros(128, np.uint8), np.zeros((2, 128), np.int64)]
)
def test_other_arrays_are_refused(wrong):
    with pytest.raises(ValueError, match="must be uint8"):
        copy_groups(wrong)


@pytest.mark.parametrize("share", [0, 0.02])
def test_thousands_of_copies_of_one_photo_take_little_memory(share):
    rows = flipped(random_signatures(1)[[0] * 3000], share, np.random.default_rng(1))
    tracemalloc.start()
    try:
        labels, found = copy_groups(rows), find_copies(rows[:200], rows[200:])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert not labels.any()
    assert found.all()
    assert peak < 60e6  # comparing every pair at once would take 1,150 MB
