"""Lengthen the shipped calibration transcripts with source code, which every installation has plenty of."""

import sysconfig
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from ..core.datasets import Dataset
from ..core.errors import InputError
from ..core.hashing import digest
from ..core.prompts import Prompt, messages
from ..core.transcripts import MAX_SEGMENT_TOKENS
from .length_bands import SHORT_TOKENS

# More than any tokenizer gets into one token of source code, on average. What is too much is cut off later.
CHARACTERS_PER_TOKEN = 6
LIBRARIES = ("numpy", "scipy", "sklearn")


def lengthened(contexts: Dataset, length: int) -> Dataset:
    """Paste files into each transcript until it has ``length`` tokens. None is used twice, so they stay independent."""
    if not SHORT_TOKENS <= length <= MAX_SEGMENT_TOKENS:
        raise InputError(f"the length must be from {SHORT_TOKENS} to {MAX_SEGMENT_TOKENS:,} tokens, and not {length:,}")
    sources = _source_files()

    def with_files(prompt: Prompt) -> Prompt:
        pasted = "Please also read these files."
        while len(pasted) < CHARACTERS_PER_TOKEN * length and (path := next(sources, None)):
            pasted += f"\n\n{path.name}:\n{path.read_text('utf-8', 'replace')}"
        return [*messages(prompt), {"role": "user", "content": pasted[: CHARACTERS_PER_TOKEN * length]}]

    return replace(contexts, prompts=list(map(with_files, contexts.prompts)))


def _source_files() -> Iterator[Path]:
    paths = list(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    paths += [path for name in LIBRARIES for path in Path(str(files(name))).rglob("*.py")]
    return iter(sorted(paths, key=lambda path: digest(path.parts[-2:])))
