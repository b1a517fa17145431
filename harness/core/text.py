"""Make users' text safe to print."""

import re

# Control characters, line separators, bidirectional text controls and surrogates.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Escape unprintable characters other than ``keep``, so that prompts and replies cannot control the terminal."""
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)
