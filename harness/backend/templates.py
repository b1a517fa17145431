"""Render messages with a model's chat template, and refuse what it would drop."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from ..core.conversations import REASONING_KEYS, ROLES, Message
from ..core.errors import InputError, first_line
from ..core.words import shared_length

# Some templates print today's date, but a prompt's tokens must not change from day to day. This macro fixes the date.
_FIELDS = "".join(f" | replace('%{code}', '{datetime(2025, 1, 1):%{code}}')" for code in "aAbBdHIjmMpSyY")
FIXED_DATE_MACRO = (
    f"{{% macro strftime_now(format) %}}{{{{ format | replace('%-d', '1'){_FIELDS} }}}}{{% endmacro %}}\n"
)
# The template for a model that has none.
FALLBACK_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
OPEN_REASONING = re.compile(r"(<|\[)([\w:]*(?:think|thought|reason)\w*[>\]])(\s*)\Z", re.IGNORECASE)
QUESTION, ANSWER = {"role": "user", "content": "question0x"}, {"role": "assistant", "content": "answer0x"}


class ChatTemplate:
    def __init__(self, tokenizer: Any, name: str) -> None:
        self._tokenizer, self._name = tokenizer, name
        self.is_own = bool(tokenizer.chat_template)
        self._checked: set[str] = set()
        # Some multimodal templates read only a list of content parts, and ignore a plain string.
        self._in_parts = False
        self._in_parts = QUESTION["content"] not in self._render([QUESTION], "a plain prompt")
        self.plain_request = self._render([QUESTION], "a plain prompt")
        try:
            self._before_answer, _, self.after_answer = self._render([QUESTION, ANSWER], "", closed=True).partition(
                ANSWER["content"]
            )
        except InputError:
            self._before_answer, self.after_answer = self.plain_request, ""
        self.answer_suffix = self._answer_suffix()

    def render(self, turns: list[Message], place: str, to_answer: bool = False) -> str:
        """Render the messages as text.

        With ``to_answer``, the text continues past any reasoning block or channel that the template leaves open, so
        that the answer comes next.
        """
        text = self._render(turns, place)
        self._check_nothing_dropped(turns, place)
        if (
            to_answer
            and self.answer_suffix
            and turns[-1]["role"] != "assistant"
            and text.endswith(self.answer_suffix[0])
        ):
            return text.removesuffix(self.answer_suffix[0]) + self.answer_suffix[1]
        return text

    def _answer_suffix(self) -> tuple[str, str] | None:
        """The suffix to remove from a rendered request and the text to append, so that the answer comes next.

        It is None if the answer already comes next.
        """
        shared = shared_length(self.plain_request, self._before_answer)
        if shared > self.plain_request.rfind(QUESTION["content"]) and self._before_answer[shared:].strip():
            return self.plain_request[shared:], self._before_answer[shared:]
        if found := OPEN_REASONING.search(self.plain_request):
            return "", f"{found[3]}{found[1]}/{found[2]}{found[3] * 2}"
        return None

    def _check_nothing_dropped(self, turns: list[Message], place: str) -> None:
        """Raise InputError if the template would drop any part of the messages.

        Some templates silently skip what they do not support. To detect that, each part is replaced with a unique
        marker, which must appear in the rendered text.
        """
        marked, parts = list[Message](), dict[str, str]()
        for turn in turns:
            marked.append(_with_markers(turn, parts))
        if (shape := json.dumps(marked)) in self._checked:
            return
        rendered = set(re.findall(r"part\d+x", self._render(marked, place).lower()))
        # A template that renders the last turn's reasoning drops earlier turns' on purpose, so that is not an error.
        if any(part == "reasoning" for part in parts.values()):
            thought = self._render([QUESTION, ANSWER | {"reasoning_content": "reason0x"}], place, closed=True)
            parts = {marker: part for marker, part in parts.items() if part != "reasoning" or "reason0x" not in thought}
        known = [*ROLES, *re.findall(r"[\"'](\w+)[\"']", self._source(turns))]
        lost = [f"{turn['role']} message" for turn in turns if turn["role"] not in known]
        if lost := lost + [part for marker, part in parts.items() if marker not in rendered]:
            raise InputError(f"{place}: the chat template of {self._name} has no place for its {lost[0]}")
        self._checked.add(shape)

    def _source(self, turns: list[Message]) -> str:
        return str(self._tokenizer.get_chat_template(tools=turns[0].get("tools"))) if self.is_own else FALLBACK_TEMPLATE

    def _render(self, turns: list[Message], place: str, closed: bool = False) -> str:
        last, error = turns[-1], None
        replied = last["role"] == "assistant"
        if self._in_parts:
            turns = [turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in turns]
        for spelled in _message_variants(turns):
            try:
                return str(
                    self._tokenizer.apply_chat_template(
                        spelled,
                        tools=turns[0].get("tools"),
                        chat_template=FIXED_DATE_MACRO + self._source(turns),
                        tokenize=False,
                        add_generation_prompt=not replied,
                        continue_final_message=replied and not closed and "tool_calls" not in last,
                        enable_thinking=False,
                    )
                )
            except (TemplateError, ValueError, TypeError, LookupError, AttributeError) as failure:
                error = error or first_line(failure)
        raise InputError(f"{place}: the chat template of {self._name} refuses it: {error}")


def _message_variants(turns: list[Message]) -> Iterator[list[Message]]:
    """Yield the messages in each form that a template might accept.

    Templates read reasoning under several keys, so all of them are set. Most templates take a tool call's arguments as
    an object, and some as a JSON string.
    """
    turns = [
        {key: value for key, value in turn.items() if key != "tools"}
        | (dict.fromkeys(REASONING_KEYS, turn["reasoning_content"]) if "reasoning_content" in turn else {})
        for turn in turns
    ]
    yield turns
    if any("tool_calls" in turn for turn in turns):
        yield [
            turn | {"tool_calls": list(map(_with_text_arguments, turn["tool_calls"]))} if "tool_calls" in turn else turn
            for turn in turns
        ]


def _with_text_arguments(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["function"]["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": text}}


def _with_markers(turn: Message, parts: dict[str, str]) -> Message:
    """Return the message with a marker in place of each part, and record in ``parts`` what each marker stands for."""

    def marker(part: str) -> str:
        parts[name := f"part{len(parts)}x"] = part
        return name

    call_id = "call12345"  # Some templates insist on nine letters and digits.
    marked: Message = {"role": turn["role"], "content": turn["content"] and marker(f"{turn['role']} message")}
    marked |= {key: call_id for key in ("tool_call_id", "name") if key in turn}
    if "reasoning_content" in turn:
        marked["reasoning_content"] = marker("reasoning")
    for _ in turn.get("tool_calls", ()):
        function = {"name": marker("tool calls"), "arguments": {"value": marker("tool calls")}}
        marked.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
    if "tools" in turn:
        first = turn["tools"][0]
        marked["tools"] = [first | {"function": first["function"] | {"name": marker("list of tools")}}]
    return marked
