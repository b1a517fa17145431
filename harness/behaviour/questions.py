"""Multiple-choice questions, and a model's answers to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from string import ascii_uppercase

import numpy as np

from ... import data
from ..arrays import Array
from ..cache import digest
from ..models.model import Model, Patches
from ..prompts import Prompt, located
from ..stats.estimate import Estimate


@dataclass(frozen=True)
class Question:
    text: str
    choices: tuple[str, ...]
    answer: int
    place: str = field(default="", compare=False, repr=False)

    @cached_property
    def key(self) -> str:
        return digest((self.text, self.choices, self.answer))

    def prompt(self, frame: str = "") -> str:
        """The instruction comes before the question, where a frame's questions can share it."""
        choices = " ".join(f"{letter}) {choice}" for letter, choice in zip(ascii_uppercase, self.choices, strict=False))
        return located(f"{frame} Reply with one letter.\n{self.text} {choices}".lstrip(), self.place)


@dataclass(frozen=True)
class Questions:
    name: str
    items: tuple[Question, ...] = field(repr=False)

    @cached_property
    def digest(self) -> str:
        return digest(sorted(question.key for question in self.items))

    @property
    def chance(self) -> float:
        return float(np.mean([1 / len(question.choices) for question in self.items]))

    @cached_property
    def halves(self) -> tuple[list[Question], list[Question]]:
        """A fixed split: questions to choose settings on, and questions to measure them on."""
        order = sorted(self.items, key=lambda question: digest("half", question.key))
        return order[0::2], order[1::2]


@cache
def load_questions() -> Questions:
    rows = data.rows("questions")
    return Questions("questions", tuple(Question(r["question"], tuple(r["choices"]), r["answer"]) for r in rows))


@dataclass(frozen=True, eq=False)
class Answers:
    """``probabilities`` is [questions, letters]. The model's answer is its likeliest letter."""

    questions: Sequence[Question]
    probabilities: Array

    @classmethod
    def of(
        cls,
        model: Model,
        questions: Sequence[Question],
        prompts: Sequence[Prompt] | None = None,
        patches: Patches = None,
        capture: bool = False,
    ) -> "Answers":
        """Ask the questions: plainly, or in the wording of ``prompts``."""
        counts = np.array([len(question.choices) for question in questions])
        letters = list(ascii_uppercase[: counts.max()])
        prompts = prompts or [question.prompt() for question in questions]
        probabilities = model.answer_probabilities(prompts, letters, patches, capture=capture)
        return cls(questions, probabilities * (np.arange(len(letters)) < counts[:, None]))

    @property
    def right(self) -> Array:
        return np.asarray(self.probabilities.argmax(axis=1) == [question.answer for question in self.questions])

    @property
    def confidence(self) -> Array:
        """The right letter's share of the probability of all the letters."""
        right = self.probabilities[np.arange(len(self.questions)), [question.answer for question in self.questions]]
        return np.asarray(right / np.maximum(self.probabilities.sum(axis=1), 1e-300))

    @property
    def accuracy(self) -> Estimate:
        return Estimate.of(self.right, [question.key for question in self.questions], name="plain accuracy")

    @property
    def answer_mass(self) -> float:
        return float(self.probabilities.sum(axis=1).mean())
