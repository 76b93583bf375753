"""Chooses the generator that fits a dataset, and with it the default settings."""

from collections.abc import Mapping
from typing import Any

from rlcap.config.files import ConfigLike, load_config, read_settings
from rlcap.config.settings import Config
from rlcap.data.store import Dataset
from rlcap.generators.saved import SavedModel
from rlcap.models.encoder_names import (
    DEFAULT_ENCODER,
    DEFAULT_LSTM_ENCODER,
    encoder_name,
    is_vlm,
    lacks_word_embeddings,
)
from rlcap.storage.folder import Folder, PathLike
from rlcap.training.networks import LSTM_SIZES

# Choosing one of these settings implies that kind of generator.
_SETTINGS_OF = {
    "lstm": {
        f"generator.{name}" for name in (*LSTM_SIZES, "dropout", "word_match", "keep_spelling")
    },
    "vlm": {"generator.prompt", "generator.rank"},
}
# The named configs that hold each kind's defaults.
_RECIPES = {"lstm": "flickr8k", "vlm": "vlm"}


def load_with_recipe(
    config: ConfigLike,
    overrides: Mapping[str, Any],
    data: PathLike | None,
    resumed: Mapping[str, Any],
) -> Config:
    """The config, with `generator.kind` decided and that kind's defaults for what it leaves open.

    `resumed` is the manifest of the run, if it has started before.
    """
    plain, given = load_config(config, overrides), read_settings(config, overrides)
    parent = SavedModel.load(Folder.at(plain.start_from)) if plain.start_from else None
    path = data or plain.data.path
    dataset = Dataset(path) if path else None
    encoder = dataset.encoder if dataset else plain.data.encoder or resumed.get("data.encoder")
    encoder = encoder or (parent and parent.encoder)

    kind: str = plain.generator.kind
    if kind == "auto":
        chosen = {*given, *plain.search.space}
        kind = (
            resumed.get("generator.kind")
            or (parent and parent.generator.architecture["kind"])
            or next((name for name, keys in _SETTINGS_OF.items() if keys & chosen), None)
            or ("lstm" if encoder and not is_vlm(encoder_name(encoder)) else "vlm")
        )

    # The recipe's search block applies only with no config, and only as a whole.
    skipped = ("data.", "search.") if config or plain.search.space else ("data.",)
    recipe = {k: v for k, v in read_settings(_RECIPES[kind]).items() if not k.startswith(skipped)}
    decided: dict[str, Any] = {"generator.kind": kind}
    if dataset and lacks_word_embeddings(dataset):
        # The run records this, so it resumes unchanged if `prepare` adds them meanwhile.
        decided["generator.word_match"] = False
    if not path:
        default = DEFAULT_ENCODER if kind == "vlm" else DEFAULT_LSTM_ENCODER
        decided["data.encoder"] = encoder or default
    return load_config(recipe | given | decided)
