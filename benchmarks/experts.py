"""How well a model's D agrees with the expert ratings that come with Flickr8k."""

import json
from pathlib import Path

import click
import numpy as np
import torch
from scipy import stats

from rlcap.data.store import Dataset
from rlcap.generators.saved import SavedModel
from rlcap.models.encoder_names import BaseModelId
from rlcap.models.siglip import SiglipTextEncoder
from rlcap.rl.corpus import Corpus
from rlcap.rl.rewards import centered, discriminator_reward, mean_direction
from rlcap.storage.folder import Folder


@click.command()
@click.argument("model")
@click.argument("data")
@click.argument("flickr8k", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(model: str, data: str, flickr8k: Path) -> None:
    """Print the rank correlations of D's reward and of its parts.

    DATA is prepared from the folder FLICKR8K."""
    saved, dataset = SavedModel.load(Folder.at(model)), Dataset(data)
    saved.check_encoder(dataset.encoder, dataset.folder)
    discriminator = saved.frozen_discriminator(torch.device("cpu"))
    if not discriminator:
        raise click.UsageError(f"{model} has no D.")
    texts = dict(_rows(flickr8k, "Flickr8k.token.txt"))
    pairs = _rows(flickr8k, "ExpertAnnotations.txt")
    rows = {Path(path).name: row for row, path in enumerate(dataset.table["path"].to_pylist())}

    groups = [[texts[caption]] for _, caption, *_ in pairs]
    corpus = Corpus.from_text(groups, saved.vocabulary, saved.generator.architecture["max_length"])
    captions = corpus.all_captions(torch.arange(len(pairs))).captions[:, 0]
    reward = discriminator_reward(discriminator, torch.tensor(dataset.vectors))
    images = torch.tensor([rows[photo] for photo, *_ in pairs])
    scores = {"text_cnn": reward(images, captions)}
    if scale := saved.provenance["validation"].get("reward/match_scale"):
        settings, captions = saved.provenance["config"]["reward"], [text for (text,) in groups]
        scores["match"] = _match(dataset, images, captions, settings.get("match_centering", 0))
        scores["discriminator"] = scores["text_cnn"] + scale * settings["match"] * scores["match"]
    ratings = np.array([list(map(int, pair[2:])) for pair in pairs])
    figures = {name: _correlations(values.numpy(), ratings) for name, values in scores.items()}
    click.echo(json.dumps({"pairs": len(pairs), **figures}))


def _match(
    dataset: Dataset, images: torch.Tensor, texts: list[str], centering: float
) -> torch.Tensor:
    if dataset.embeddings is None:
        raise click.UsageError(f"{dataset.folder} has no image-text model.")
    base = BaseModelId.parse(dataset.image_text_model)
    encode = SiglipTextEncoder(base, torch.device("cpu"), "float32")
    distinct, inverse = np.unique(texts, return_inverse=True)
    center = centering * mean_direction(dataset.embeddings[: dataset.training_size])
    embeddings = centered(dataset.embeddings[images.numpy()], center)
    return (encode(distinct.tolist())[inverse] * embeddings).sum(dim=1)


def _correlations(scores: np.ndarray, ratings: np.ndarray) -> dict[str, float]:
    return {
        "spearman": stats.spearmanr(scores, ratings.mean(axis=1)).statistic,
        "kendall_c": stats.kendalltau(scores.repeat(3), ratings.flatten(), variant="c").statistic,
    }


def _rows(folder: Path, name: str) -> list[list[str]]:
    return [line.split("\t") for line in next(folder.rglob(name)).read_text().splitlines()]


if __name__ == "__main__":
    main()
