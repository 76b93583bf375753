"""Perceptual signatures, which recognise a photo after it was renamed, resized or re-saved.

A photo is reduced to two feature vectors: its fine detail and its coarse colours. A signature
stores one bit for each of 1,024 fixed random projections of them: whether the projection, plus a
fixed offset, falls in an even or an odd quantization step (universal quantization). The share of
bits in which two signatures differ grows with the distance between their features, and levels off
at a half. Two photos are near-copies if both their detail and their colours are close.

A signature holds no thumbnail: it has 768 bits for 6,144 detail features and 256 bits for 768
colour features, and a step's parity says little about the projection's value. Projecting the detail
bits back gives noise, which for a busy photo is weakly correlated with its edges. But a signature
is not encrypted. Anyone who has a photo, or a close guess at it, can test whether it matches. A
picture with few possibilities, such as a flat colour or one word on a known form, can be found by
trying them all.

Signatures are stored in datasets and models, so nothing that `signature` computes may change.
"""

import hashlib
from collections.abc import Iterator
from functools import cache

import numpy as np

from rlcap.data.photos import PhotoLike, load_photo

_DETAIL_BITS = 768
_COLOUR_BITS = 256
SIGNATURE_BYTES = (_DETAIL_BITS + _COLOUR_BITS) // 8

# The stored format.
_LOAD_SIZE = 256  # a JPEG that is decoded at a smaller size is stretched by a visible fraction
_GRID = 64
_COLOUR_GRID = 16
_YCBCR = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]]) / 256
_NOISE_LEVEL = 6  # of 255. Fainter contrast is not amplified
_CHROMA_SCALE = 40  # a colour contrast of this many levels weighs as much as a sharp edge
_COLOUR_TOLERANCE = 5  # of 255, as the root mean square over the colour grid
_PLAIN_TOLERANCE, _BUSY_TOLERANCE = 0.09, 0.9  # as shares of the detail vector's length
_UNIT = 1024  # features are rounded to integers, with their tolerance at this value
_STEP = 4 * _UNIT  # features that are one tolerance apart differ in a fifth of their bits

# The comparison. Signatures are read as 64-bit words.
_DETAIL_WORDS = _DETAIL_BITS // 64
_MAX_DETAIL_DISTANCE = _DETAIL_BITS // 5
_MAX_COLOUR_DISTANCE = _COLOUR_BITS // 5
_MAX_FIRST_WORD_DISTANCE = 20  # rules out 99.8% of unrelated pairs after one word
_BLOCK_ROWS, _BLOCK_COLUMNS = 32, 4096  # the pairs that are compared at once fit the CPU's cache


def signature(photo: PhotoLike) -> bytes:
    """The photo's SIGNATURE_BYTES bytes. Raises PhotoError if the photo cannot be read."""
    rgb = load_photo(photo, _LOAD_SIZE).transpose(2, 0, 1).astype(np.float64, order="C")
    weights = _downsampling_matrix()
    ycbcr = np.tensordot(_YCBCR, weights @ rgb @ weights.T, 1)  # [3, _GRID, _GRID]
    colours = _mean_pool(ycbcr, _COLOUR_GRID).ravel() / (_COLOUR_GRID * _COLOUR_TOLERANCE)
    return _quantize(_detail(ycbcr), _DETAIL_BITS) + _quantize(colours, _COLOUR_BITS)


def find_copies(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each query has a near-copy among `known`, as bool [Q].

    The arguments are uint8 [Q, SIGNATURE_BYTES] and [K, SIGNATURE_BYTES]. Either may be empty.
    """
    query_words, inverse = _distinct(queries)
    known_words, _ = _distinct(known)
    found = np.zeros(len(query_words), bool)
    for rows, columns in _blocks(len(query_words), len(known_words)):
        candidates = _first_words_match(query_words[rows], known_words[columns])
        candidates[found[rows]] = False
        matched, _ = _matches(query_words[rows], known_words[columns], candidates)
        found[rows.start + matched] = True
    return found[inverse]


def copy_groups(signatures: np.ndarray) -> np.ndarray:
    """A label [I] for each row of uint8 [I, SIGNATURE_BYTES], counted from 0.

    Rows share a label if a chain of near-copies connects them, whatever the order of the rows.
    """
    words, inverse = _distinct(signatures)
    parents = np.arange(len(words))  # a union-find forest
    for rows, columns in _blocks(len(words), len(words)):
        if columns.start >= rows.stop:  # the pairs below the diagonal are enough
            continue
        candidates = _first_words_match(words[rows], words[columns])
        if np.count_nonzero(candidates) > _BLOCK_COLUMNS:  # skip pairs that are already connected
            candidates &= _roots(parents, rows)[:, None] != _roots(parents, columns)
        first, second = _matches(words[rows], words[columns], candidates)
        _union(parents, rows.start + first, columns.start + second)
    return np.unique(_roots(parents, slice(None)), return_inverse=True)[1][inverse]


def _detail(ycbcr: np.ndarray) -> np.ndarray:
    """Local contrast at corners and in texture, scaled so that copies lie within distance 1."""
    luma = _blur(ycbcr[0], 1)
    contrast = luma - _blur(luma, 1)
    contrast /= np.sqrt(_blur(contrast**2, 3) + _NOISE_LEVEL**2)
    chroma = (_blur(ycbcr[1:], 3) - _blur(ycbcr[1:], 12)) / _CHROMA_SCALE

    # Harris's corner measure: 0 in flat areas and along straight edges, and near 1 in texture.
    # Without it, a product's outline would outweigh the print that tells it from the next one.
    dy, dx = np.gradient(luma)
    xx, yy, xy = _blur(np.stack([dx * dx, dy * dy, dx * dy]), 3)
    energy = xx + yy + _NOISE_LEVEL**2
    cornerness = 4 * (xx * yy - xy * xy) / energy**2
    contrast *= cornerness
    chroma = 2 * _mean_pool(chroma * cornerness, _GRID // 2)  # the 2 keeps the vector's length

    # Look-alikes are mostly plain pictures, and resizing changes busy pictures the most.
    busy_share = np.mean((xx + yy) / energy)
    tolerance = _PLAIN_TOLERANCE + (_BUSY_TOLERANCE - _PLAIN_TOLERANCE) * busy_share**3
    length = np.sqrt(np.sum(contrast**2) + 1)  # the 1 keeps a blank picture's noise small
    return np.concatenate([contrast.ravel(), chroma.ravel()]) / (length * tolerance)


@cache
def _downsampling_matrix() -> np.ndarray:
    """Weights [_GRID, _LOAD_SIZE]. One box filter would alias thin lines, so this applies three."""
    factor = _LOAD_SIZE // _GRID
    box = np.ones(factor)
    kernel = np.convolve(box, box)
    weights = np.stack(
        [np.convolve(row, kernel, "same") for row in np.eye(_GRID).repeat(factor, axis=1)]
    )
    return weights / weights.sum(axis=1, keepdims=True)


def _mean_pool(planes: np.ndarray, side: int) -> np.ndarray:
    """Planes [C, N, N] reduced to [C, side, side]."""
    factor = planes.shape[-1] // side
    weights = np.eye(side).repeat(factor, axis=1) / factor
    return weights @ planes @ weights.T


def _blur(planes: np.ndarray, passes: int) -> np.ndarray:
    """The filter [1, 2, 1] / 4, applied `passes` times along each of the last two axes."""
    weights = _blur_matrix(passes)
    return weights @ planes @ weights.T


@cache
def _blur_matrix(passes: int) -> np.ndarray:
    once = (np.eye(_GRID, k=-1) + 2 * np.eye(_GRID) + np.eye(_GRID, k=1)) / 4
    once[0, 0] = once[-1, -1] = 3 / 4  # the border is repeated
    return np.linalg.matrix_power(once, passes)


def _quantize(features: np.ndarray, bits: int) -> bytes:
    signs, offsets = _projections(bits, len(features))
    # Sums of integers below 2**24 are exact in float32, in whatever order a BLAS adds them.
    projected = signs @ np.rint(features * _UNIT).astype(np.float32)
    return np.packbits((projected.astype(np.int64) + offsets) // _STEP % 2).tobytes()


@cache
def _projections(bits: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Signs [bits, features] and offsets [bits], from a hash so that no library can change them."""
    seed = f"rlcap photo signature 1: {bits} bits of {features} features".encode()
    stream = hashlib.shake_256(seed).digest(2 * bits + bits * features // 8)
    offsets = np.frombuffer(stream, "<u2", bits).astype(np.int64) % (2 * _STEP)
    positive = np.unpackbits(np.frombuffer(stream, np.uint8, offset=2 * bits))
    return np.where(positive, np.float32(1), np.float32(-1)).reshape(bits, features), offsets


def _distinct(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct signatures as sorted 64-bit words [D, 16], and each row's index among them."""
    if signatures.dtype != np.uint8 or signatures.shape[1:] != (SIGNATURE_BYTES,):
        raise ValueError(
            f"Signatures must be uint8 [N, {SIGNATURE_BYTES}], "
            f"not {signatures.dtype} {list(signatures.shape)}."
        )
    rows = np.ascontiguousarray(signatures).view(f"V{SIGNATURE_BYTES}").ravel()
    distinct, inverse = np.unique(rows, return_inverse=True)
    return distinct.view(np.uint64).reshape(-1, SIGNATURE_BYTES // 8), inverse


def _blocks(rows: int, columns: int) -> Iterator[tuple[slice, slice]]:
    for column in range(0, columns, _BLOCK_COLUMNS):
        for row in range(0, rows, _BLOCK_ROWS):
            yield slice(row, row + _BLOCK_ROWS), slice(column, column + _BLOCK_COLUMNS)


def _first_words_match(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The first condition for near-copies, on every pair of rows: bool [F, S]."""
    column, row = first[:, :1], np.ascontiguousarray(second[:, 0])
    differing = column ^ row
    return np.bitwise_count(differing) <= _MAX_FIRST_WORD_DISTANCE


def _matches(
    first: np.ndarray, second: np.ndarray, candidates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The row indices of the candidate pairs [F, S] that meet the other two conditions."""
    rows, columns = np.divmod(np.flatnonzero(candidates), len(second))
    differing = first[rows] ^ second[columns]
    distances = np.bitwise_count(differing)
    close = distances[:, :_DETAIL_WORDS].sum(axis=1) <= _MAX_DETAIL_DISTANCE
    close &= distances[:, _DETAIL_WORDS:].sum(axis=1) <= _MAX_COLOUR_DISTANCE
    return rows[close], columns[close]


def _roots(parents: np.ndarray, nodes: np.ndarray | slice) -> np.ndarray:
    """The root of each node's tree. The nodes then point straight at their roots."""
    roots = parents[nodes].copy()
    while not np.array_equal(above := parents[roots], roots):
        parents[nodes] = roots = above
    return roots


def _union(parents: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Joins the trees of each pair of nodes. A root may have several pairs, so it takes rounds."""
    while len(first):
        first, second = _roots(parents, first), _roots(parents, second)
        apart = first != second
        first, second = np.maximum(first, second)[apart], np.minimum(first, second)[apart]
        np.minimum.at(parents, first, second)
