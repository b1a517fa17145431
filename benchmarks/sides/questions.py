"""Score the questions in a folder's job with one tool, and leave the results and the time there."""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import numpy as np
from scipy.special import softmax

Row = dict[str, Any]
# From the worked examples and the questions to the accuracy, and each right answer's share of the probability.
Scorer = Callable[[list[Row], list[Row]], tuple[float, Any]]


def ours(folder: str, format: str) -> Scorer:
    from probeclaims.harness import Answers, Question, load_model

    model = load_model(folder, device="cpu")

    def asked(row: Row) -> Question:
        return Question(row["text"], tuple(row["choices"]), row["answer"]).asked_in(format)

    def score(examples: list[Row], rows: list[Row]) -> tuple[float, Any]:
        context: list[Any] = []
        for example in map(asked, examples):
            answer = ascii_uppercase[example.answer] if format == "letter" else example.right_answer
            context += [{"role": "user", "content": example.prompt()}]
            context += [{"role": "assistant", "content": f"Answer: {answer}"}]
        answers = Answers.of(model, [replace(asked(row), context=tuple(context)) for row in rows])
        return answers.accuracy.value, answers.confidence

    return score


def lm_eval(folder: str, format: str) -> Scorer:
    from datasets import Dataset
    from lm_eval import simple_evaluate
    from lm_eval.models.huggingface import HFLM
    from lm_eval.tasks import TaskManager

    # About a thousand tokens a batch, which is the fastest on a CPU.
    model = HFLM(folder, device="cpu", dtype="float32", batch_size=4)
    tasks = TaskManager(include_defaults=False)

    def text(row: Row) -> str:
        lines = "".join(f"\n{letter}. {each}" for letter, each in zip(ascii_uppercase, row["choices"], strict=False))
        return f"{row['text']}{lines}" if format == "letter" else f"Question: {row['text']}"

    def choices(row: Row) -> list[str]:
        return list(ascii_uppercase[: len(row["choices"])] if format == "letter" else row["choices"])

    def score(examples: list[Row], rows: list[Row]) -> tuple[float, Any]:
        splits = {"train": Dataset.from_list(examples), "test": Dataset.from_list(rows)}
        task = {"task": "questions", "custom_dataset": lambda **_: splits, "output_type": "multiple_choice"}
        task |= {"test_split": "test", "fewshot_split": "train", "fewshot_config": {"sampler": "first_n"}}
        task |= {"doc_to_text": text, "doc_to_choice": choices, "doc_to_target": "answer", "gen_prefix": "Answer:"}
        chat = {"apply_chat_template": True, "fewshot_as_multiturn": True, "task_manager": tasks}
        found = simple_evaluate(model, tasks=[task], num_fewshot=len(examples), bootstrap_iters=0, **chat)
        samples = sorted(found["samples"]["questions"], key=lambda sample: sample["doc_id"])
        shares = [softmax([log for log, _ in each["filtered_resps"]])[each["doc"]["answer"]] for each in samples]
        return found["results"]["questions"]["acc,none"], shares

    return score


def main(side: str, model: str, format: str, folder: Path) -> None:
    score, job = (ours if side == "ours" else lm_eval)(model, format), json.loads((folder / "job.json").read_bytes())
    started = time.perf_counter()
    accuracy, shares = score(job["examples"], job["questions"])
    np.savez(folder / "found.npz", accuracy=accuracy, shares=shares, seconds=time.perf_counter() - started)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4]))
