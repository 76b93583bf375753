import numpy as np

from rlcap.data.scenes import COLOURS, SPLIT_SIZES, scenes


def test_no_caption_of_a_held_out_scene_was_seen_in_training():
    splits = scenes()
    assert {split: len(members) for split, members in splits.items()} == SPLIT_SIZES
    captions = [text for members in splits.values() for s in members for text in s.captions()]
    assert len(set(captions)) == 5 * sum(SPLIT_SIZES.values())


def test_the_picture_shows_what_the_captions_say():
    for scene in scenes()["test"][:40]:
        pixels = np.asarray(scene.draw())
        halves = np.split(pixels, 2, axis=1 if scene.layout == "row" else 0)
        for shape, half in zip((scene.first, scene.second), halves, strict=True):
            area = (half == COLOURS[shape.colour]).all(axis=2).sum()
            assert 300 < area < 1700 if shape.size == "small" else area > 2000
        relation = "to the left of" if scene.layout == "row" else "above"
        assert scene.captions()[0] == f"A {scene.first} {relation} a {scene.second}."
