"""From JPEG files to VGG16's features."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch

from benchmarks.baselines import encoding as baseline
from benchmarks.bench import Bench, Size
from benchmarks.timing import count_flops, race, share_of_peak
from rlcap.data.photos import find_photos, load_batches
from rlcap.data.scenes import scenes
from rlcap.models.encoder_names import encoder_name
from rlcap.models.timm_encoder import TimmEncoder


def encode(bench: Bench, size: Size) -> dict[str, float]:
    """COCO's full-size photos or, without them, drawn scenes of that size. Batches of 16."""
    encoder, batch_size = TimmEncoder("vgg16", bench.device, size.precision), int(16 * size.scale)
    weights = timm.create_model(encoder_name("vgg16"), pretrained=True, num_classes=0).state_dict()
    network, outputs = baseline.torchvision_vgg16(weights).to(bench.device), {}

    def ours(paths: list[Path]) -> None:
        batches = load_batches(paths, encoder.load, batch_size)
        pixels = (torch.from_numpy(np.stack([each for _, each in batch])) for batch in batches)
        outputs["ours"] = torch.cat([encoder(batch).vectors.cpu() for batch in pixels])

    def theirs(paths: list[Path]) -> None:
        outputs["theirs"] = baseline.encode(network, paths, batch_size)

    with TemporaryDirectory() as scratch:
        paths = _photos(bench, Path(scratch))[: 96 if size.whole else max(32, batch_size)]
        figures = race(ours, theirs, [paths[:batch_size]], [paths])
        cosines = torch.cosine_similarity(outputs["ours"].float(), outputs["theirs"])
        flops = len(paths) * count_flops(ours, paths[:1])
    share = share_of_peak(flops, figures["seconds"], bench.device, encoder.dtype)
    return figures | {"photos": len(paths), "cosine": cosines.mean().item(), "share_of_peak": share}


def _photos(bench: Bench, scratch: Path) -> list[Path]:
    if not bench.data:
        for scene in scenes()["train"][:96]:
            scene.draw().resize((640, 480)).save(scratch / f"{scene.name}.jpg")
    return list(find_photos([bench.data / "coco-sample" if bench.data else scratch]))
