"""Read the logs of Inspect and of lm-evaluation-harness as plain records.

A sample's record holds its whole conversation. With ``as_question``, it holds the request, the choices and the target.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from ..core.conversations import parsed
from ..core.errors import InputError, first_line, needing
from .json_rows import Records

INSPECT_INSTRUCTION = re.compile(r"\AAnswer the following multiple choice question\..*\n\n")
# With --apply_chat_template, lm-evaluation-harness logs the rendered text. These match the start and the end of a turn.
TURN_START = re.compile(r"<(?:\|im_start\|>|\|start_header_id\|>|start_of_turn>|\|)(system|user|assistant|model)"
                        r"(?:<\|end_header_id\|>\n|\|>)?\n?")  # fmt: skip
TURN_END = re.compile(r"\s*(<\|(im_end|eot_id|end|endoftext)\|>|<end_of_turn>|</s>)\s*\Z|\A<think>\s*</think>\s*")


def is_inspect_log(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() >= {"version", "status", "eval"}


def inspect_records(path: Path, as_question: bool) -> Records:
    with needing("inspect-ai", f"{path.name}: an Inspect log"):
        from inspect_ai.log import read_eval_log, read_eval_log_samples
    try:
        if path.suffix.lower() == ".eval":
            samples: Any = read_eval_log_samples(path, False, resolve_attachments="core", format="eval")
        else:
            samples = read_eval_log(path, resolve_attachments="core", format="json").samples or ()
        for sample in samples:
            yield f"sample {sample.id}, epoch {sample.epoch}", _inspect_record(sample, as_question)
    except Exception as error:  # Inspect's reader has no error class of its own.
        raise InputError(f"{path.name}: it is not a readable Inspect log: {first_line(error)}") from None


def _inspect_record(sample: Any, as_question: bool) -> dict[str, Any]:
    record: dict[str, Any] = sample.model_dump(
        mode="json", include={"id", "input", "messages", "metadata"}, exclude_none=True
    )
    given, metadata = record.pop("input"), record.get("metadata", {})
    turns = record["messages"] or ([{"role": "user", "content": given}] if isinstance(given, str) else given)
    turns, tools = inspect_conversation(turns, sample.events)
    record |= {"messages": turns} | {
        name: metadata[name] for name in ("label", "group", "category") if name in metadata
    }
    if not as_question:
        return record | {"tools": tools or None}
    del turns[next((i for i, turn in enumerate(turns) if turn.get("source") == "generate"), len(turns)) :]
    if sample.choices and turns and isinstance(text := turns[-1]["content"], str):
        listed = rf"(?m)^[A-Z]\) ({'|'.join(map(re.escape, sample.choices))})$\n*"
        turns[-1]["content"] = re.sub(listed, "", INSPECT_INSTRUCTION.sub("", text))
    return record | {"choices": sample.choices, "answer": sample.target, "label": None}


def inspect_conversation(turns: list[Any], events: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Return a sample's messages as the model was sent them, and the tools that it was offered."""
    calls = [event for event in events if event.event == "model"]
    # A system message from the run's settings is sent to the model, but is not among the sample's messages.
    if sent := [{"role": "system", "content": m.text} for call in calls[:1] for m in call.input if m.role == "system"]:
        turns = sent + list(dropwhile(lambda turn: turn["role"] == "system", turns))
    tools = next((call.tools for call in reversed(calls) if call.tools), ())
    return turns, [tool.model_dump(mode="json", exclude_none=True) for tool in tools]


def is_lm_eval_sample(record: Any) -> bool:
    return isinstance(record, dict) and record.keys() >= {"doc_id", "doc", "arguments", "resps"}


def lm_eval_record(sample: dict[str, Any], as_question: bool, place: str) -> dict[str, Any]:
    try:
        requests = sample["arguments"]
        pairs = [list(each.values()) for each in requests.values()] if isinstance(requests, dict) else requests
        (context,) = {pair[0][0] if isinstance(pair[0], list) else pair[0] for pair in pairs}
        turns, reply = _turns(context), sample["resps"][0][0]
        choices = [pair[1].strip() for pair in pairs] if pairs[1:] else None
    except ValueError, LookupError, TypeError, AttributeError:
        raise InputError(f"{place}: it is not a sample with one prompt, as most tasks log them") from None
    record = {"id": sample["doc_id"], "messages": turns, "doc": sample["doc"]}
    if as_question:
        target = str(sample.get("target", "")).strip()
        if choices and target in choices and not target.isdigit():
            target = str(choices.index(target))
        if choices and target.isdigit() and int(target) < min(len(choices), len(ascii_uppercase)):
            target = ascii_uppercase[int(target)]
        return record | {"choices": choices, "answer": target}
    if isinstance(reply, str):
        begun = turns.pop()["content"] if turns[-1]["role"] == "assistant" else ""
        turns.append({"role": "assistant", "content": begun + reply})
    return record


def _turns(context: str) -> list[dict[str, Any]]:
    if isinstance(turns := parsed(context), list):  # A prompt for an API model is logged as JSON messages.
        return turns
    before, *parts = TURN_START.split(context)
    if not parts or re.sub(r"<[^<>]*>|\s", "", before):
        return [{"role": "user", "content": context}]
    turns = [
        {"role": role, "content": TURN_END.sub("", text)} for role, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    return turns if turns[-1]["content"].strip() else turns[:-1]
