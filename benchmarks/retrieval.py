"""How often a caption finds its own photo, by an image-text model that paid no reward."""

import json
from pathlib import Path

import click
import numpy as np
import torch

from rlcap.data.photos import load_batches
from rlcap.data.store import Dataset, image_embeddings
from rlcap.models.batch_encoding import encode_batch
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.features import directions
from rlcap.models.siglip import SiglipEncoder, SiglipTextEncoder
from rlcap.models.vlm.files import pin
from rlcap.runtime.devices import default_device


@click.command()
@click.argument("data")
@click.argument("results", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--split", default="test", show_default=True)
@click.option("--judge", default="google/siglip-base-patch16-224", show_default=True)
def main(data: str, results: tuple[Path, ...], split: str, judge: str) -> None:
    """Print recall at 1 among the split's photos, for each file from `rlcap eval --results`.

    Each file after the first also gets its paired difference from the first, with a 95% interval.
    """
    dataset, base, device = Dataset(data), pin(BaseModelId(judge)), default_device()
    rows, encoder = dataset.rows(split), SiglipEncoder(base, device)
    batches = load_batches(map(Path, dataset.column("path", rows)), encoder.load, 16)
    vectors = [encode_batch(encoder, [x for _, x in batch]).features[0] for batch in batches]
    images = directions(torch.tensor(image_embeddings(np.concatenate(vectors))))
    encode, found = SiglipTextEncoder(base, device, "float32"), []
    for file in results:
        captions = {str(each["image_id"]): each["caption"] for each in json.loads(file.read_text())}
        texts = encode([captions[image] for image in dataset.column("id", rows)]).cpu()
        found.append(((texts @ images.T).argmax(dim=1) == torch.arange(len(rows))).double())
        figures = {"file": str(file), "recall_at_1": found[-1].mean().item()}
        if len(found) > 1:
            gain, error = (gains := found[-1] - found[0]).mean(), gains.std() / len(rows) ** 0.5
            figures["interval"] = [(gain + side * 1.96 * error).item() for side in (-1, 1)]
        click.echo(json.dumps(figures))


if __name__ == "__main__":
    main()
