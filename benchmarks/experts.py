"""How well a model's D agrees with the expert ratings that come with Flickr8k."""

import json
from pathlib import Path

import click
import torch
from scipy import stats

from rlcap.data.store import Dataset
from rlcap.generators.saved import SavedModel
from rlcap.rl.corpus import Corpus
from rlcap.rl.rewards import discriminator_reward
from rlcap.storage.folder import Folder


@click.command()
@click.argument("model")
@click.argument("data")
@click.argument("flickr8k", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(model: str, data: str, flickr8k: Path) -> None:
    """Print the rank correlations of MODEL's D. DATA is prepared from the folder FLICKR8K."""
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
    scores = reward(torch.tensor([rows[photo] for photo, *_ in pairs]), captions).numpy()
    ratings = torch.tensor([list(map(int, pair[2:])) for pair in pairs]).numpy()
    figures = {
        "pairs": len(pairs),
        "spearman": stats.spearmanr(scores, ratings.mean(axis=1)).statistic,
        "kendall_c": stats.kendalltau(scores.repeat(3), ratings.flatten(), variant="c").statistic,
    }
    click.echo(json.dumps(figures))


def _rows(folder: Path, name: str) -> list[list[str]]:
    return [line.split("\t") for line in next(folder.rglob(name)).read_text().splitlines()]


if __name__ == "__main__":
    main()
