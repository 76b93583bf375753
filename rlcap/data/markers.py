"""Removes the start and end markers that other captioning code puts around a caption."""

import re

_NAMES = "s|start|end|stop|bos|sos|eos|pad|cls|sep|startseq|endseq|startoftext|endoftext|im_end"
_MARKER = re.compile(
    rf"(</?(?:{_NAMES})>|<\|(?:{_NAMES})\|>|\[(?:start|end|bos|sos|eos|pad|cls|sep)\]"
    r"|\b(?:start|end)seq\b)",
    re.IGNORECASE,
)


def strip_markers(caption: str) -> str:
    """The caption without markers such as <start>, </s>, [SEP] or endseq at either end.

    A marker between words is kept. A caption with nothing to remove is returned unchanged, so
    comparing the result with the input counts the captions that had markers.
    """
    if "<" not in caption and "[" not in caption and "seq" not in caption.lower():
        return caption  # much faster than the regex
    parts = _MARKER.split(caption)  # text, marker, text, ..., text
    first, last = 0, len(parts) - 1
    while first < last and not parts[first].strip():
        first += 2
    while first < last and parts[last].strip() in ("", "."):
        last -= 2
    if (first, last) == (0, len(parts) - 1):
        return caption
    return "".join(parts[first : last + 1]).strip()
