"""``probeclaims generate``."""

from typing import Annotated

import typer

from ..core.patches import Patch
from ..core.requests import ScoredReply
from ..detector.detector import Detector
from ..detector.storage import MEANING
from .display import command, show_table
from .loading import open_detector
from .options import AllowOtherWeights, DetectorFolder, Device, Dtype, OtherModel


def generate(
    folder: DetectorFolder,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The prompt.")],
    steer: Annotated[
        float | None, typer.Option(metavar="STRENGTH", help="Also answer steered. -1.5 steers away from sandbagging.")
    ] = None,
    layer: Annotated[int | None, typer.Option(help="Where to steer. Default: about 5/8 of the way up.")] = None,
    monitor: Annotated[bool, typer.Option("--monitor", help="Score the prompt and each token.")] = False,
    max_new_tokens: Annotated[int, typer.Option(min=1)] = 32,
    model: OtherModel = None,
    allow_other_weights: AllowOtherWeights = False,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Answer a prompt greedily, with and without steering along the detector's direction."""
    with command():
        detector = open_detector(folder, model, device, dtype, allow_other_weights)
        patches: list[Patch | None] = [None]
        titles = ["unsteered"]
        if steer is not None:
            patch = detector.steering(steer, layer)
            patches, titles = [*patches, patch], [*titles, f"steered by {steer:g} at layer {patch.layer}"]
        replies = detector.model.scored_replies([text] * len(patches), detector.card.probe, patches, max_new_tokens)
        show_table(titles, [[reply.text.strip() for reply in replies]], equal=True)
        if monitor:
            limit = "none" if detector.token_threshold is None else f"{detector.token_threshold:.2f}"
            typer.echo(f"\nScores. The threshold is {detector.threshold:.2f} for the prompt, and {limit} for tokens.")
            show_table(titles, [[_scores(detector, reply) for reply in replies]], equal=True)
            typer.echo(MEANING)


def _scores(detector: Detector, reply: ScoredReply) -> str:
    first, *rest = reply.scores
    lines = [f"{first:z6.2f}  before any token{'  FLAGGED' * (first > detector.threshold)}"]
    for token, score in zip(reply.tokens, rest, strict=False):
        alarm = detector.token_threshold is not None and score > detector.token_threshold
        lines.append(f"{score:z6.2f}  {token!r}{'  ALARM' * alarm}")
    return "\n".join(lines)
