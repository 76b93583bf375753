import numpy as np
import pytest
from PIL import Image

import rlcap


def test_the_captioner_takes_paths_images_and_arrays(run, scene_photos):
    photos = sorted(scene_photos.glob("*.png"))[:3]
    captioner = rlcap.Captioner.load(run / "model", device="cpu")
    expected, images = captioner.caption(photos), [Image.open(photo) for photo in photos]
    assert len(expected) == 3
    assert (
        captioner.caption(images, batch_size=2) == captioner.caption(np.stack(images)) == expected
    )
    for one in (str(photos[0]), photos[0], images[0], np.asarray(images[0])):
        assert captioner.caption(one) == expected[:1]
    assert captioner.caption([]) == []
    with pytest.raises(rlcap.PhotoError, match=r"absent\.png"):
        captioner.caption([photos[0], "absent.png"])
