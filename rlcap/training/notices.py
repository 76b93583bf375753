"""What a user should know before a run starts, and before trusting its figures."""

from collections.abc import Iterator

from rlcap.data.vocabulary import SPECIAL_WORDS
from rlcap.models.encoder_names import (
    DEFAULT_ENCODER,
    DEFAULT_IMAGE_TEXT_MODEL,
    DEFAULT_LSTM_ENCODER,
    lacks_word_embeddings,
    short_name,
)
from rlcap.training.context import RunContext

_FEW_TRAINING_PHOTOS = 1000  # for an LSTM
_MANY_TRAINING_PHOTOS = 5000  # with which an LSTM is useful
_FEW_VALIDATION_PHOTOS = 100


def notices(context: RunContext, on_this_cpu: bool, is_search: bool) -> Iterator[str]:
    networks = context.networks
    yield from _pretrained(context, on_this_cpu) if networks.pretrained else _lstm(context)
    yield from _rounds(context, is_search)
    if truncated := context.corpora.generator.truncated:
        yield (
            f"{truncated:,} training captions are cut to {networks.max_length} tokens. "
            "Raise generator.max_length to keep more of them."
        )
    if seen := int(context.data.seen_in_validation.sum()):
        yield f"Validation leaves out {seen:,} photos that the model trains or was trained on."
    if caveat := networks.inherited_record.caveat(context.dataset):
        yield f"{context.config.start_from}: {caveat}"
    if (validated := len(context.data.validation_rows)) < _FEW_VALIDATION_PHOTOS:
        yield (
            f"Scores on {validated} validation photos are mostly noise, and the best epoch's score "
            "is too high. `rlcap eval` gives a confidence interval on the test split."
        )


def _rounds(context: RunContext, is_search: bool) -> Iterator[str]:
    config, data, dataset = context.config, context.data, context.dataset
    if not (rounds := config.schedule.adversarial_epochs):
        return
    if config.reward.discriminator and config.reward.match and not context.uses_match:
        yield (
            "The dataset has no image-text model, so the discriminator's reward has no match. "
            f"`rlcap prepare` adds one with --image-text-model {DEFAULT_IMAGE_TEXT_MODEL}."
        )
    if not (total := len(dataset.uncaptioned_rows)):
        return
    ratio_is_searched = is_search and "policy.uncaptioned_ratio" in config.search.space
    if not data.uncaptioned_per_batch and not ratio_is_searched:
        yield f"With policy.uncaptioned_ratio=0, rounds leave out the {total:,} uncaptioned photos."
    elif is_search:  # how many of them a trial reaches depends on its settings
        yield f"Rounds also draw on the {total:,} uncaptioned photos."
    else:
        steps = rounds * len(context.schedule.policy_steps(0))
        used = min(total, steps * data.uncaptioned_per_batch)
        advice = " More rounds, or a higher policy.uncaptioned_ratio, use more." * (used < total)
        yield f"Rounds also train on {used:,} of the {total:,} uncaptioned photos.{advice}"


def _pretrained(context: RunContext, on_this_cpu: bool) -> Iterator[str]:
    data = context.data
    photos, origin = data.dataset.training_size, context.config.start_from
    yield (
        f"Training LoRA adapters of {short_name(data.dataset.encoder)} on {photos:,} photos in "
        f"batches of {data.batch_size}" + (f", starting from those of {origin}." if origin else ".")
    )
    if on_this_cpu and photos >= _MANY_TRAINING_PHOTOS:
        yield (
            "With so many photos and no GPU, the LSTM is the better choice unless you need the "
            "best captions: it trains in a small part of the time. Set generator.kind=lstm, "
            f"or prepare the data with --encoder {DEFAULT_LSTM_ENCODER}."
        )


def _lstm(context: RunContext) -> Iterator[str]:
    data, networks = context.data, context.networks
    yield (
        f"Training an LSTM on {data.dataset.training_size:,} photos in batches of "
        f"{data.batch_size}, with {len(networks.vocabulary) - len(SPECIAL_WORDS):,} words."
    )
    if lacks_word_embeddings(data.dataset):
        yield (
            "The dataset has no word embeddings, with which an LSTM writes better captions. "
            "Its `rlcap prepare` command adds them, without encoding the photos again."
        )
    if networks.parent:
        added = len(networks.vocabulary) - len(networks.parent.vocabulary)
        yield (
            f"It keeps the layers and widths of {context.config.start_from}, and gains "
            f"{added:,} words."
        )
        if not networks.generator_architecture["tokens"]:
            yield "Like that model, it writes in lower case and without punctuation."
    elif data.dataset.training_size < _FEW_TRAINING_PHOTOS:
        yield (
            "With so few photos, an LSTM learns how captions are worded but not what photos show. "
            f"Prepare the data with --encoder {DEFAULT_ENCODER}, and train with no config."
        )
