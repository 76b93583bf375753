"""The prepared dataset: one memory-mapped Arrow table with a row for each photo."""

import hashlib
import io
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rlcap.data.near_copies import SIGNATURE_BYTES
from rlcap.data.readers import without_readers
from rlcap.data.tokenizer import Unit, tokenize
from rlcap.data.vocabulary import SPECIAL_WORDS, Vocabulary, default_min_count
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.formats import DATASET
from rlcap.storage.migrations import upgrade_dataset_metadata, upgrade_dataset_table

if TYPE_CHECKING:
    from torch import Tensor

TABLE = "dataset.arrow"
UNCAPTIONED = "uncaptioned"
SPLITS = ("train", "val", "test", "unused", UNCAPTIONED)

_WORD_EMBEDDINGS = b"word_embeddings"  # in the table's metadata, as an .npy file
_CHUNK = 64  # rows of features in memory at once


class Dataset:
    """A prepared dataset. Its training photos come first, so their rows are 0..training_size-1."""

    def __init__(self, path: PathLike) -> None:
        self.folder = Folder.at(path)
        self.folder.read_manifest(DATASET)
        if not self.folder.has(TABLE):
            raise UserError(f"{self.folder} is unfinished. Run its `rlcap prepare` command again.")
        try:
            table = pa.ipc.open_file(self.folder.map(TABLE)).get_batch(0)
        except pa.ArrowInvalid as error:
            raise UserError(
                f"{self.folder}/{TABLE} is damaged ({error}). Delete it and prepare it again."
            ) from error
        self.table = upgrade_dataset_table(table)
        self.has_signatures = not self.table["signature"].null_count
        about = upgrade_dataset_metadata(json.loads(table.schema.metadata[b"rlcap"]))
        self.encoder: str = about["encoder"]
        self.unit: Unit = about["unit"]
        self.fingerprint: str = about["fingerprint"]
        self.words: list[str] = about["words"]
        self.counts: list[int] = about["counts"]
        self.moments: dict[str, list[float]] = about["moments"]
        self.vectors = self._features("vector", about["vector_shape"])
        self.grids = self._features("grid", about["grid_shape"])
        self.image_text_model: str | None = about["image_text_model"]
        """The model that made `embeddings`, or "none". It is None if that has not been decided."""
        self.embeddings: np.ndarray | None = None
        """[I, D], for the match between a caption and its photo."""
        if "embedding" in table.column_names:
            self.embeddings = self._features("embedding", [table["embedding"].type.list_size])
        elif self.image_text_model == self.encoder:
            self.embeddings = image_embeddings(self.vectors)
        self.word_embeddings: np.ndarray | None = None
        """[W, D] of the commonest `words`, from the text side of a SigLIP encoder."""
        if content := table.schema.metadata.get(_WORD_EMBEDDINGS):
            self.word_embeddings = np.load(io.BytesIO(content))
        self._splits = self.table["split"].to_numpy(zero_copy_only=False)
        self.training_size = int((self._splits == "train").sum())
        self.uncaptioned_rows = np.flatnonzero(self._splits == UNCAPTIONED)

    def _features(self, column: str, shape: list[int]) -> np.ndarray:
        return self.table[column].values.to_numpy().reshape(-1, *shape)

    def rows(self, split: str) -> np.ndarray:
        rows = np.flatnonzero(self._splits == split)
        if not len(rows):
            present = ", ".join(name for name in SPLITS if name in self._splits)
            raise UserError(f"{self.folder} has no photos in split {split!r}. It has: {present}.")
        return rows

    def column(self, name: str, rows: np.ndarray) -> list[Any]:
        """A column's values, such as `path` or `references`, for some rows."""
        return self.table[name].take(rows).to_pylist()

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """[R, SIGNATURE_BYTES], or no rows at all if the dataset has no signatures."""
        content = b"".join(self.column("signature", rows)) if self.has_signatures else b""
        return np.frombuffer(content, np.uint8).reshape(-1, SIGNATURE_BYTES)

    def vocabulary(self, min_count: int | None = None) -> Vocabulary:
        """The training words that occur at least `min_count` times."""
        words = _frequent(self.words, self.counts, min_count)
        return Vocabulary([*SPECIAL_WORDS, *words], self.unit)

    def embedded_words(self) -> dict[str, np.ndarray]:
        """The words that have an embedding, each with its own [D]."""
        embeddings = () if self.word_embeddings is None else self.word_embeddings
        return dict(zip(self.words, embeddings, strict=False))

    def training_captions(self) -> list[str]:
        return self.table["references"][: self.training_size].flatten().to_pylist()

    def training_tokens(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Word ids end to end, where each caption starts in them, and each photo's first caption.

        Every training word has an id, also those too rare for a model's vocabulary.
        """
        photos = self.table["tokens"][: self.training_size]
        captions = photos.flatten()
        return captions.flatten().to_numpy(), captions.offsets.to_numpy(), photos.offsets.to_numpy()


def _frequent(words: list[str], counts: list[int], min_count: int | None = None) -> list[str]:
    return words[: int((np.array(counts) >= (min_count or default_min_count(counts))).sum())]


def image_embeddings[Array: (np.ndarray, Tensor)](vectors: Array) -> Array:
    """The first half of the vector that a SigLIP encoder gives."""
    return vectors[:, : vectors.shape[1] // 2]


def write_dataset(
    folder: Folder,
    columns: Mapping[str, Sequence[Any]],
    vectors: np.ndarray,
    grids: np.ndarray,
    encoder: str,
    unit: Unit,
    image_text_model: str = "none",
    embeddings: np.ndarray | None = None,
    *,
    embed_words: Callable[[list[str]], np.ndarray] | None = None,
) -> None:
    """Writes the table into a claimed folder, replacing any earlier one in a single step.

    `columns` has `id`, `path`, `split`, `references`, `digest` and `signature`, with the training
    photos first. `vectors` [I, F] and `grids` [I, N, C] are float16, and are streamed to the file
    if they are memory maps. `embeddings` [I, D] are left out if the vectors hold them already.
    `embed_words` is called with the words of the default vocabulary.
    """
    training_size = columns["split"].count("train")
    if set(columns["split"][:training_size]) - {"train"}:
        raise ValueError("The training photos must come first.")
    tokens, words, counts = _number_words(columns["references"], training_size, unit)
    content = [encoder, unit, *(columns[name] for name in ("digest", "split", "references"))]
    about = {
        "encoder": encoder,
        "image_text_model": image_text_model,
        "unit": unit,
        "fingerprint": hashlib.sha256(json.dumps(content).encode()).hexdigest(),
        "words": words,
        "counts": counts,
        "vector_shape": vectors.shape[1:],
        "grid_shape": grids.shape[1:],
        "moments": _moments("vector", vectors[: training_size or None])
        | _moments("grid", grids[: training_size or None]),
    }
    metadata = {b"rlcap": json.dumps(about).encode()}
    if embed_words and words:
        np.save(npy := io.BytesIO(), embed_words(_frequent(words, counts)))
        metadata[_WORD_EMBEDDINGS] = npy.getvalue()
    features = {"vector": vectors, "grid": grids, "embedding": embeddings}
    table = pa.record_batch(
        {**columns, "tokens": tokens} | {k: _flat(v) for k, v in features.items() if v is not None},
        metadata=metadata,
    )
    # One record batch keeps each feature column contiguous, so numpy indexes the file in place.
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with (
        without_readers(folder, TABLE),
        folder.create(TABLE) as file,
        pa.ipc.new_file(file, table.schema, options=options) as out,
    ):
        out.write_batch(table)
    folder.write_manifest(DATASET, {})


def _number_words(
    references: Sequence[Sequence[str]], training_size: int, unit: Unit
) -> tuple[pa.Array, list[str], list[int]]:
    """The training captions as ids (null for other photos), their words, and each word's count."""
    offsets = np.cumsum([0, *map(len, references[:training_size])], dtype=np.int32)
    captions = tokenize(list(chain.from_iterable(references[:training_size])), unit)
    counts = Counter(chain.from_iterable(captions))
    words = sorted(counts, key=lambda word: (-counts[word], word))
    ids = {word: index for index, word in enumerate(words, len(SPECIAL_WORDS))}
    numbered = pa.array([[ids[word] for word in row] for row in captions], pa.list_(pa.int32()))
    training = pa.ListArray.from_arrays(offsets, numbered)
    tokens = pa.concat_arrays([training, pa.nulls(len(references) - training_size, training.type)])
    return tokens, words, [counts[word] for word in words]


def _moments(name: str, features: np.ndarray) -> dict[str, list[float]]:
    """The mean and the scale that standardise each channel, which is the last axis."""
    channels = features.shape[-1]
    sums = np.zeros((2, channels))
    for start in range(0, len(features), _CHUNK):
        chunk = features[start : start + _CHUNK].reshape(-1, channels).astype(np.float64)
        sums += chunk.sum(axis=0), np.square(chunk).sum(axis=0)
    mean, mean_square = sums / (features.size / channels)
    variance = np.maximum(mean_square - mean**2, 0)
    # The floor keeps a channel that is nearly dead in training from blowing up on a new photo.
    scale = np.sqrt(variance + 0.01 * variance.mean() + 1e-6)
    return {f"{name}_mean": mean.tolist(), f"{name}_scale": scale.tolist()}


def _flat(features: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(features.reshape(-1), features[0].size)
