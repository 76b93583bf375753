"""Makes text safe to show on a terminal. This imports nothing slow, so `--help` can use it."""

import re

# C0 and C1 controls, bidirectional overrides, and the surrogates of undecodable file names.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """The text with control characters written out, as in `\\x1b`, so none acts on a terminal.

    Those in `keep`, such as a line break, stay as they are.
    """
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)
