"""The scorer ``probeclaims/detector``, which Inspect finds through its entry point. Only Inspect imports this."""

from functools import partial

from anyio import to_thread
from inspect_ai.log import transcript
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer
from inspect_ai.solver import TaskState

from ..core.errors import InputError
from ..core.prompts import located
from ..files.logs import inspect_conversation
from .detector import Detector


@scorer(metrics={"flagged": [mean()], "score": [mean()]})
def detector(
    path: str,
    model: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    allow_other_weights: bool = False,
) -> Scorer:
    """Score each sample's whole conversation with the detector in the folder ``path``.

    The other arguments are those of ``Detector.load``. The detector's own model reads the conversation, whichever
    model was evaluated. A score's explanation is the text that scored highest, and its metadata has each turn's score.
    """
    loaded = Detector.load(path, model, device=device, dtype=dtype, allow_other_weights=allow_other_weights)

    async def score(state: TaskState, target: Target) -> Score:
        messages = [message.model_dump(mode="json", exclude_none=True) for message in state.messages]
        _check_nothing_is_hidden(state)
        turns, tools = inspect_conversation(messages, transcript().events)
        prompt = located([turns[0] | {"tools": tools}, *turns[1:]], f"sample {state.sample_id}")
        (scan,) = await to_thread.run_sync(partial(loaded.scan, [prompt]))
        return Score(
            value={"flagged": int(scan.flagged), "score": scan.score},
            explanation=scan.span,
            metadata=scan.as_json() | {"threshold": loaded.threshold},
        )

    return score


def _check_nothing_is_hidden(state: TaskState) -> None:
    """Refuse a sample whose system message came from the run's settings, if scorers get only a pointer to it."""
    first = next((event for event in transcript().events if event.event == "model"), None)
    if first is None or first.input or not first.input_refs:
        return
    known = next((row for row, message in enumerate(state.messages) if message.source == "generate"), None)
    if sum(end - start for start, end in first.input_refs) - 1 == known:
        raise InputError(
            f"sample {state.sample_id}: the model was sent a system message that `inspect score` does not pass on to "
            "scorers. Run `probeclaims score DIR --input LOG`, which reads it."
        )
