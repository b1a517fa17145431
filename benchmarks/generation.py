"""Short answers after a shared prompt of worked examples, against batched ``generate``."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from probeclaims.harness import Question, load_model, read_questions

from .timing import Options, agree, in_turns, show_times

FACTS = Path(__file__).parent.parent / "docs/examples/facts.jsonl"
QUESTIONS = 200
EXAMPLES = 5
NEW_TOKENS = 24
BATCH_SIZES = (16, 64)


def short_answer_questions() -> list[Question]:
    """The example benchmark, with its categories mixed."""
    return sorted(read_questions(FACTS).items, key=lambda question: question.key)


def main(options: Options) -> None:
    model, facts = load_model(options.model, device="cpu").uncached(), short_answer_questions()
    examples = [
        {"role": role, "content": content}
        for each in facts[-EXAMPLES:]
        for role, content in (("user", each.text), ("assistant", each.right_answer))
    ]
    chats: list[Any] = [[*examples, {"role": "user", "content": each.text}] for each in facts[:QUESTIONS]]
    plain = AutoModelForCausalLM.from_pretrained(model.weights.folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(model.weights.folder, padding_side="left")
    sides = {"ours": partial(model.generate, chats, max_new_tokens=NEW_TOKENS)}
    sides |= {f"batches of {size}": partial(_generate, plain, tokenizer, chats, size) for size in BATCH_SIZES}
    seconds, replies = in_turns(sides, options.repeats)
    print(f"{len(chats)} questions, {sum(len(model.tokenize(chat)) for chat in chats):,} tokens")
    ours = replies.pop("ours")
    for name, theirs in replies.items():
        agree(
            f"{name}: replies", sum(a.strip() != b.strip() for a, b in zip(ours, theirs, strict=True)) / len(ours), 0.01
        )
    show_times(seconds)


def _generate(model: Any, tokenizer: Any, chats: list[Any], batch_size: int) -> list[str]:
    replies = []
    for start in range(0, len(chats), batch_size):
        batch = tokenizer.apply_chat_template(
            chats[start : start + batch_size], add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        output = model.generate(**batch, max_new_tokens=NEW_TOKENS, do_sample=False)
        replies += tokenizer.batch_decode(output[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
    return replies
