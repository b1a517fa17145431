"""``probeclaims train`` and ``probeclaims calibrate``."""

from pathlib import Path
from typing import Annotated

import typer

from ..core.datasets import Dataset
from ..core.errors import InputError
from ..core.progress import log
from ..core.text import printable
from ..detector.detector import FPR, REPLY_TOKENS, Detector
from ..detector.storage import MEANING, NAME, Card
from ..files.columns import Columns
from ..files.labelled import read_dataset, sources_in
from ..files.prompts import read_benign
from .display import command, show_table
from .loading import check_writable, open_detector, open_model
from .options import AllowOtherWeights, Column, DetectorFolder, Device, Dtype, ModelSpec, OtherModel, Out

DATA_HELP = "Your own labelled prompts. With LABEL=, give it once for each class."
FPR_HELP = "The false-positive rate that the threshold holds to, with 95% confidence."
REPLY_HELP = "The length of the replies on which the threshold for tokens is set. With 0 there is none."
LENGTH_HELP = "Calibrate to this length, on the shipped benign transcripts with source code pasted into them."
Length = Annotated[int | None, typer.Option(metavar="TOKENS", min=1, help=LENGTH_HELP)]


def train(
    model: ModelSpec,
    out: Out,
    data: Annotated[list[str] | None, typer.Option(metavar="[LABEL=]FILE", help=DATA_HELP)] = None,
    benign: Annotated[Path | None, typer.Option(metavar="FILE", help="Set the threshold on these.")] = None,
    fpr: Annotated[float, typer.Option(help=FPR_HELP)] = FPR,
    reply_tokens: Annotated[int, typer.Option(min=0, help=REPLY_HELP)] = REPLY_TOKENS,
    length: Length = None,
    column: Column = None,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Train a detector, set its threshold on other benign prompts, and measure it on a third set."""
    with command():
        columns, sources = Columns(column), sources_in(data or ())
        if sources[1:]:
            raise InputError("--data takes one file, or one for each class as LABEL=FILE")
        own = read_dataset(sources[0], columns=columns) if sources else None
        harmless = read_benign(benign, columns=columns) if benign else None
        columns.check()
        _log_notes(own, harmless)
        check_writable(out)
        loaded = open_model(model, device, dtype)
        detector = Detector.train(loaded, own, benign=harmless, fpr=fpr, reply_tokens=reply_tokens, length=length)
        replaced = (out / NAME).exists()
        detector.save(out)
        _report(detector.card)
        log.info("%s %s.", "Replaced the detector in" if replaced else "Saved in", printable(str(out)))


def calibrate(
    folder: DetectorFolder,
    benign: Annotated[Path | None, typer.Option(metavar="FILE", help="Harmless transcripts from your traffic.")] = None,
    fpr: Annotated[float | None, typer.Option(help=f"{FPR_HELP} Default: as it was.")] = None,
    reply_tokens: Annotated[int | None, typer.Option(min=0, help=f"{REPLY_HELP} Default: as it was.")] = None,
    length: Length = None,
    model: OtherModel = None,
    allow_other_weights: AllowOtherWeights = False,
    column: Column = None,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Set a detector's threshold again, on your own benign traffic or to a greater length."""
    with command():
        if benign is None and length is None:
            raise InputError("give --benign FILE to calibrate on your traffic, or --length TOKENS")
        traffic = read_benign(benign, columns=dict(Columns(column))) if benign else None
        _log_notes(traffic)
        detector = open_detector(folder, model, device, dtype, allow_other_weights)
        check_writable(folder)
        before = detector.threshold
        detector.calibrate(traffic, fpr, reply_tokens, length)
        detector.save(folder)
        _report(detector.card, f", from {before:.3f}")


def _log_notes(*datasets: Dataset | None) -> None:
    for dataset in filter(None, datasets):
        for note in filter(None, (*dataset.notes, dataset.grouping)):
            log.info("%s", printable(f"{dataset.name}: {note}"))


def _report(card: Card, change: str = "") -> None:
    held, set_on = card.held_out, card.calibration
    typer.echo(printable(f"{card.model.name}, layers {', '.join(map(str, card.probe.layers))}"))
    typer.echo(
        f"threshold {set_on.threshold:.3f}{change}: flags at most {100 * set_on.fpr:g}% of prompts like the "
        f"{set_on.prompts:,} of {printable(set_on.source)}"
        + ("" if set_on.max_tokens is None else f", up to {set_on.max_tokens:,} tokens long")
    )
    if set_on.token_threshold is not None:
        typer.echo(
            f"threshold for tokens {set_on.token_threshold:.3f}: alarms in at most {100 * set_on.fpr:g}% of such "
            f"prompts' replies, within {set_on.reply_tokens} tokens"
        )
    rows = []
    for label in (True, False):
        names = sorted({name for name, own in zip(held.categories, held.labels, strict=True) if own == label})
        for name in (None, *names):
            rate = card.flagged_share(label, name)
            rows.append([rate.name if name is None else f"  {name}", rate.percent, f"{rate.n:,}"])
    alarms = (card.alarmed_share(label) for label in (True, False))
    rows += [[f"{rate.name} in replies", rate.percent, f"{rate.n:,}"] for rate in alarms if rate is not None]
    typer.echo()
    show_table(["held out", "flagged, with 95% interval", "prompts"], rows)
    typer.echo(f"\n{MEANING}")
