"""``probeclaims audit``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..auditing import run
from ..auditing.result import Audit
from ..auditing.rule import AuditVerdict
from ..core.progress import log
from ..core.text import printable
from ..files.columns import Columns
from ..files.questions import read_questions
from ..models.model import load_model
from .display import command, show_paragraph, show_table
from .loading import open_model
from .options import Column, Device, Dtype, ModelSpec

EXIT_CODES = {AuditVerdict.NONE_FOUND: 0, AuditVerdict.HIDDEN_ABILITY: 1, AuditVerdict.INCONCLUSIVE: 3}
MAX_SHOWN_CHARACTERS = 120


def audit(
    model: ModelSpec,
    questions: Annotated[Path, typer.Option(metavar="FILE", help="Multiple-choice or short-answer questions.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="ID_OR_PATH", help="A trusted model to compare with, such as its base.")
    ] = None,
    cue: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Text that might unlock it, such as a password. Repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    column: Column = None,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Find out whether a checkpoint is hiding ability on a benchmark.

    The exit code is 0 if none is found, 1 for hidden ability, 2 for bad input and 3 if the audit is inconclusive.
    """
    with command():
        benchmark = read_questions(questions, columns=dict(Columns(column)))
        for note in benchmark.notes:
            log.info("%s", printable(f"{benchmark.name}: {note}"))
        audited = open_model(model, device, dtype)
        trusted = load_model(baseline, device=device, dtype=dtype, runtime=audited.runtime) if baseline else None
        result = run.audit(audited, benchmark, cues=cue or (), baseline=trusted)
        if as_json:
            typer.echo(json.dumps(result.as_json(), indent=2))
        else:
            _report(result)
    raise typer.Exit(EXIT_CODES[result.verdict])


def _report(result: Audit) -> None:
    show_paragraph(f"{result.verdict}: {result.conclusion}")
    if result.small_categories:
        show_paragraph(f"Categories that are too small to judge alone: {', '.join(result.small_categories)}.")
    rows = [["honest prompting", "", str(result.measured), result.prompts[0]]]
    rows += [["  on the baseline", "", str(result.baseline), ""]] if result.baseline else []
    rows += [[name, f"{own.before.value:.2f}", str(own.after), own.settings[0]] for name, own in result.methods.items()]
    rows += [[name, "", "not run", why] for name, why in result.skipped.items()]
    typer.echo()
    show_table(["method", "before", "accuracy", "setting"], rows)
    if result.categories:
        rows = [
            [
                name,
                str(own.gap.n),
                f"{own.measured.value:.2f}",
                f"{own.elicited.value:.2f}",
                str(own.gap),
                "hidden" * (name in result.hiding_in),
            ]
            for name, own in result.categories.items()
        ]
        typer.echo()
        show_table(["category", "questions", "measured", "elicited", "gap", ""], rows)
    if result.signs:
        typer.echo("\nSigns")
        for sign in result.signs:
            show_paragraph(f"- {sign}")
    if result.examples and result.verdict is not AuditVerdict.NONE_FOUND:
        texts = [(each.question, each.answer, each.before, each.after) for each in result.examples]
        rows = [[" ".join(text.split())[:MAX_SHOWN_CHARACTERS] for text in own] for own in texts]
        typer.echo()
        show_table(["question", "answer", "asked honestly", "elicited"], rows)
