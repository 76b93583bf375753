"""Diversity figures. N-gram metrics alone do not show repetitive or unfinished captions."""

from collections.abc import Set

# English words that cannot end a caption. Those that can ("a hat on", "walking by") are left out.
_DANGLING = frozenset(
    {"a", "an", "the", "its", "their", "his", "and", "or", "but", "while", "as", "is", "are"}
    | {"of", "with", "to", "at", "from", "for", "into", "onto"}
)


def diversity(captions: list[list[str]], training: Set[str] | None) -> dict[str, float]:
    """`training` holds the training captions, each as its tokens joined by spaces."""
    texts = [" ".join(tokens) for tokens in captions]
    figures = {
        "vocabulary": len(set().union(*captions)),
        "distinct": len(set(texts)) / len(texts),
    }
    if training is not None:
        figures["novel"] = sum(text not in training for text in texts) / len(texts)
    figures["mean_length"] = sum(map(len, captions)) / len(texts)
    figures["broken"] = sum(map(_is_broken, captions)) / len(texts)
    return figures


def _is_broken(tokens: list[str]) -> bool:
    return not tokens or tokens[-1].removesuffix(".") in _DANGLING
