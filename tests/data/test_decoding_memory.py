import io
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
from PIL import Image

from rlcap.data import photos, pixels
from rlcap.data.decoding_memory import PixelBudget, webp_pixels
from rlcap.data.photos import load_batches, load_photo
from tests.data.samples import jpeg


@pytest.mark.parametrize("square", [True, False])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L", "1", "CMYK", "I;16", "F"])
def test_converting_in_strips_gives_the_same_pixels(monkeypatch, mode, square):
    noise = np.random.default_rng(0).integers(256, size=(90, 70, 4), dtype=np.uint8)
    image = Image.fromarray(noise if mode in ("RGBA", "LA", "P") else noise[..., 0]).convert(mode)
    whole = load_photo(image, 16, square)
    monkeypatch.setattr(pixels, "_STRIP_PIXELS", 500)
    np.testing.assert_array_equal(load_photo(image, 16, square), whole)


def test_threads_together_decode_no_more_pixels_than_the_budget(monkeypatch):
    decoding, counts = [], []

    def to_pixels(image, size, square, srgb):
        decoding.append(image)
        time.sleep(0.01)
        counts.append(len(decoding))
        decoding.pop()

    monkeypatch.setattr(photos, "_THREADS", 8)
    monkeypatch.setattr(photos, "_budget", PixelBudget(2 * 64 * 48))
    monkeypatch.setattr(photos, "to_pixels", to_pixels)
    list(load_batches([jpeg(0)] * 16, partial(load_photo, size=64), 8))
    assert len(counts) == 16
    assert max(counts) <= 2


@pytest.mark.parametrize(
    ("mode", "options"), [("RGB", {}), ("RGB", {"lossless": True}), ("RGBA", {})]
)
def test_a_webp_files_size_is_read_from_its_header(mode, options):
    Image.new(mode, (301, 17)).save(content := io.BytesIO(), "WEBP", **options)
    assert webp_pixels(content.getvalue()[:30]) == 301 * 17


UNDER_A_MEMORY_CAP = """
import resource, sys, psutil
from rlcap.data.photos import load_photo
load_photo(sys.argv[1], 8)
cap = psutil.Process().memory_info().vms + 20_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[2:]:
    try:
        load_photo(path, 8)
    except ValueError as error:
        print(type(error).__name__, str(error)[:13])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_running_out_of_memory_is_not_reported_as_a_broken_photo(tmp_path):
    files = [tmp_path / name for name in ("small.png", "x.png", "x.jpg", "x.webp")]
    for file in files:
        image = Image.new("RGB", (8, 8) if file.stem == "small" else (4000, 4000))
        image.save(file, progressive=True, lossless=True, method=0, compress_level=1)
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, *files]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.splitlines() == ["UserError Out of memory"] * 3, result.stderr


PEAK_MEMORY = """
import re, sys
from functools import partial
from rlcap.data import photos
photos._THREADS, photos._budget = 4, photos.PixelBudget(5000 * 5000)
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
[batch] = photos.load_batches([sys.argv[1]] * 4, partial(photos.load_photo, size=8), 4)
assert not any(isinstance(outcome, Exception) for _, outcome in batch)
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_four_threads_need_less_memory_than_two_large_photos(tmp_path):
    Image.new("RGB", (5000, 5000)).save(tmp_path / "x.png", compress_level=1)  # 100 MB decoded
    command = [sys.executable, "-c", PEAK_MEMORY, tmp_path / "x.png"]
    kilobytes = int(subprocess.run(command, capture_output=True, check=True).stdout)
    assert kilobytes < 180_000
