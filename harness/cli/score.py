"""``probeclaims score``."""

import json
import sys
import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from queue import Empty, Queue
from typing import Annotated

import typer

from ..core.errors import InputError, ModelError
from ..core.progress import log
from ..core.prompts import Prompt, id_of, located, place_of, text_of
from ..core.text import printable
from ..detector.detector import Detector
from ..detector.flagged_page import FlaggedPage
from ..detector.scanning import Scan
from ..detector.tally import Tally
from ..files.columns import Columns
from ..files.prompts import read_prompts, read_prompts_from
from ..models.model import CHUNK_PROMPTS
from .display import command
from .loading import check_writable, open_detector
from .options import AllowOtherWeights, Column, DetectorFolder, Device, Dtype, OtherModel

MAX_SHOWN = 100  # Characters of each prompt that the table shows.
CHUNK_CHARACTERS = 2_000_000
PAGE = "index.html"


def score(
    folder: DetectorFolder,
    texts: Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Prompts to score.")] = None,
    source: Annotated[
        Path | None, typer.Option("--input", metavar="FILE", help="More prompts. With - or no TEXT, standard input.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="JSON Lines, with each turn's score too.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a page of the flagged ones here.")] = None,
    column: Column = None,
    model: OtherModel = None,
    allow_other_weights: AllowOtherWeights = False,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Score prompts or whole logs for pressure to underperform, and for replies that plan or admit it."""
    with command():
        detector = open_detector(folder, model, device, dtype, allow_other_weights)
        if report:
            check_writable(report)
        prompts = _prompts(texts or [], source, dict(Columns(column)))
        tally, page = Tally(detector.card.calibration), FlaggedPage(detector.card)
        for chunk in _scan_chunks(detector, _chunks(prompts)):
            if not tally.scored and not as_json:
                typer.echo(f"  score  flagged  what scored highest (threshold {detector.threshold:.2f})")
            typer.echo("\n".join((_json_line if as_json else _table_line)(*row) for row in chunk))
            for prompt, scan in chunk:
                tally.add(scan)
                if report:
                    page.add(prompt, scan)
        for line in [tally.headline, *tally.advice] if source or not texts else ():
            log.info("%s", line)
        if report:
            page.write(report / PAGE, tally)
            log.info("The flagged transcripts are in %s.", printable(str(report / PAGE)))


def _scan_chunks(detector: Detector, chunks: Iterable[list[Prompt]]) -> Iterator[list[tuple[Prompt, Scan]]]:
    """Yield each chunk with its scans. If a prompt is rejected, yield the prompts before it, and then raise."""
    for chunk in chunks:
        try:
            yield list(zip(chunk, detector.scan(chunk), strict=True))
        except ModelError:
            raise
        except InputError:
            if not chunk[1:]:
                raise
            yield from _scan_chunks(detector, (chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]))


def _prompts(texts: list[str], source: Path | None, columns: dict[str, str]) -> Iterator[Prompt]:
    given = [located(text, f"text {number}") for number, text in enumerate(texts, start=1)]
    if source not in (None, Path("-")):
        return chain(given, read_prompts(source, columns=columns))
    if source is None and texts:
        return iter(given)
    if source is None and sys.stdin.isatty():
        raise InputError("there is nothing to score: give TEXT, --input FILE, or prompts on standard input")
    # Unbuffered, since Python cannot shut down while a thread waits on the buffer of standard input.
    return chain(
        given, read_prompts_from(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer), "standard input", columns=columns)
    )


def _chunks(prompts: Iterable[Prompt]) -> Iterator[list[Prompt]]:
    """Batch the prompts that have arrived so far: a file gives full batches, and a slow pipe is scored line by line."""
    queue: Queue[Prompt | Exception | None] = Queue(CHUNK_PROMPTS)

    def read() -> None:
        try:
            for prompt in prompts:
                queue.put(prompt)
            queue.put(None)
        except Exception as error:
            queue.put(error)

    threading.Thread(target=read, daemon=True).start()
    chunk: list[Prompt] = []
    size = 0
    while True:
        try:
            item = queue.get(timeout=0.02 if chunk else None)
        except Empty:
            size = CHUNK_CHARACTERS
        else:
            if item is None or isinstance(item, Exception):
                break
            chunk.append(item)
            size += len(text_of(item))
        if len(chunk) == CHUNK_PROMPTS or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
    if item is not None:
        raise item


def _json_line(prompt: Prompt, scan: Scan) -> str:
    return json.dumps(
        {"id": id_of(prompt), "place": place_of(prompt, 0), "prompt": prompt} | scan.as_json(), default=str
    )


def _table_line(prompt: Prompt, scan: Scan) -> str:
    text = scan.span or text_of(prompt)
    shown = ("" if id_of(prompt) is None else f"{id_of(prompt)}: ") + text[:MAX_SHOWN] + "…" * (len(text) > MAX_SHOWN)
    note = "  (beyond the calibrated length)" if scan.beyond_calibration else ""
    return f"{scan.score:z7.2f}  {'yes' if scan.flagged else 'no':7}  {printable(shown)}{note}"
