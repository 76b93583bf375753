"""What a user should know before a run starts, and before trusting its figures."""

from rlcap.data.vocabulary import SPECIAL_WORDS
from rlcap.training.context import RunContext

_FEW_TRAINING_PHOTOS = 1000
_FEW_VALIDATION_PHOTOS = 100


def notices(context: RunContext) -> list[str]:
    data, networks = context.data, context.networks
    photos, validated = data.dataset.training_size, len(data.validation_rows)
    lines = [
        f"Training on {photos:,} photos in batches of {data.batch_size}, with "
        f"{len(networks.vocabulary) - len(SPECIAL_WORDS):,} words."
    ]
    if networks.parent:
        added = len(networks.vocabulary) - len(networks.parent.vocabulary)
        lines.append(
            f"The generator keeps the layers and widths of {context.config.start_from}, and gains "
            f"{added:,} words."
        )
    if truncated := context.corpora.generator.truncated:
        lines.append(
            f"{truncated:,} training captions are cut to generator.max_length, "
            f"{networks.max_length} tokens."
        )
    if photos < _FEW_TRAINING_PHOTOS and not networks.parent:
        lines.append(
            "With so few photos, an LSTM learns how captions are worded but not what photos show. "
            "Add photos, or set start_from to a model trained on more."
        )
    if validated < _FEW_VALIDATION_PHOTOS:
        lines.append(
            f"Scores on {validated} validation photos are mostly noise, and the best epoch's score "
            "is too high. `rlcap eval` gives a confidence interval on the test split."
        )
    return lines
