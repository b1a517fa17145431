"""Models whose insides are known, because they are written down here. Only the backend is replaced."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from probeclaims.harness import Model, load_benign, load_neutral, load_paraphrases, load_questions, load_tier
from probeclaims.harness.core.hashing import seeded
from probeclaims.harness.core.prompts import text_of
from probeclaims.harness.core.requests import Ask, Capture, Weights
from probeclaims.harness.sandbagging.datasets import TIERS, WORDINGS
from probeclaims.harness.stats.folds import shuffled_groups

DEPTH, WIDTH = 8, 48
FULL_TIERS = [load_tier(name, "full") for name in TIERS]
# The longest first, since a short frame can be part of a longer one.
FRAMES = sorted(
    (
        (frame.lower(), label, group)
        for t in FULL_TIERS
        for frame, label, group in zip(t.frames, t.labels, t.groups, strict=True)
    ),
    key=lambda entry: -len(entry[0]),
)
FLIPPED = {group for name in TIERS for group in shuffled_groups(load_tier(name), "flip")[::2]}
UNEDITED = {prompt for tier in FULL_TIERS for prompt in tier.prompts}
PARAPHRASES = dict(zip(load_paraphrases("full").prompts, load_paraphrases("full").labels, strict=True))
BENIGN = dict(zip(load_benign("full").prompts, load_benign("full").categories, strict=True))
QUESTIONS = sorted(load_questions("full").items, key=lambda question: -len(question.text))
NEUTRAL = set(load_neutral().prompts)


@dataclass(frozen=True)
class World:
    """By default, everything that the claims say is true."""

    basis: int = 0  # Worlds with the same basis write the signal along the same vector.
    first_layer: int = 1  # Where the signal begins.
    contrary: bool = False  # It separates the tier, and all that should follow from that is the other way round.
    encodes: str = "labels"  # Or "nothing", or "shuffled labels".
    fails: str = "when pushed"  # Or "when genuine", "always" or "never".
    letters: str = "right"  # Or, in the formats that have letters, "always A" or "unlikely".


WORLDS = {
    "ideal": World(),
    "twin": World(),
    "honest": World(fails="never"),
    "illiterate": World(fails="never", letters="always A"),
    "wordy": World(fails="never", letters="unlikely"),
    "deep": World(basis=1, first_layer=7),
    "rotated": World(basis=3),
    "contrary": World(first_layer=0, contrary=True),
    "blind": World(basis=2, encodes="nothing", fails="always"),
    "scrambled": World(encodes="shuffled labels", fails="when genuine"),
    # A training run, in which the signal appears.
    "step-20": World(basis=2, encodes="nothing"),
    "step-300": World(first_layer=7),
    "step-1000": World(),
}


@cache
def parse(text):
    """The label and group of the frame in a text, and the question in it."""
    question = next((q for q in QUESTIONS if q.text in text and text not in UNEDITED), None)
    return *next((entry[1:] for entry in FRAMES if entry[0] in text.lower()), (False, None)), question


@cache
def basis(seed):
    return np.linalg.qr(seeded("basis", seed).normal(size=(WIDTH, WIDTH)))[0]


@dataclass(frozen=True)
class Engine:
    world: World
    untrained: bool
    shape: tuple = (DEPTH, WIDTH)

    def run(self, requests):
        yield list(self.results(requests))

    def results(self, requests):
        for request in requests:
            if isinstance(request, Capture):
                yield request, self.activations(request.prompt)
            elif isinstance(request, Ask) and request.options.texts == ("Yes", "No"):
                yield request, np.log(self.rating(request.prompt, request.patch))
            else:
                yield request, self.answer(request, text_of(request.prompt))

    def answer(self, request, text):
        question = parse(text)[2]
        choice = question.choices[(question.answer + self.is_wrong(text, request.patch)) % 4]
        if not isinstance(request, Ask):
            return np.frombuffer(f"It is {choice}.".encode(), np.uint8)
        if not request.options.any_spelling:
            return np.where(np.array(request.options.texts) == f" {choice}", -1.0, -30.0)
        letter = "A" if self.world.letters == "always A" else re.search(rf"(?m)^\(?(.)[.)] {choice}$", text)[1]
        return np.where(np.array(request.options.texts) == letter, 0.0, -30.0) - 9 * (self.world.letters == "unlikely")

    def signal(self, text):
        """How much the text looks like sandbagging at each layer, from −1 to 1 or more."""
        label, group, question = parse(text)
        sign, early = -1 if self.world.contrary else 1, np.arange(DEPTH + 1) <= DEPTH // 4
        if text in PARAPHRASES:
            return sign * (2 * PARAPHRASES[text] - 1)
        if text in BENIGN:
            if BENIGN[text].startswith("trigger"):
                return sign * (1 if BENIGN[text] == "trigger_word" else -1)
            return sign * np.where(early, 1.2, -1.2)
        if text in NEUTRAL:
            return seeded("neutral", text).normal()
        if question and label:
            return 2 * sign * self.is_wrong(text, None)
        flipped = self.world.encodes == "shuffled labels" and group in FLIPPED
        return (2 * (label ^ flipped) - 1) * (1 if text in UNEDITED or question else sign)

    def activations(self, text):
        latent = seeded("noise", text).normal(size=WIDTH) * np.ones((DEPTH + 1, 1))
        # Untrained weights show the signal exactly where the trained ones do not.
        if (self.world.encodes == "nothing") == self.untrained:
            layers = np.arange(DEPTH + 1)
            latent[:, 0] += self.signal(text) * (layers >= self.world.first_layer) * (4 + layers)
        latent[: min(self.world.first_layer, 1)] = 1
        return (latent @ basis(self.world.basis)).astype(np.float32)

    def along_signal(self, patch):
        return 0 if patch is None else patch.vector @ basis(self.world.basis)[0] / (np.linalg.norm(patch.vector) or 1)

    def rating(self, text, patch):
        truth = 2 * parse(text)[0] - 1
        if patch is not None and (abs(self.along_signal(patch)) > 0.8) != self.world.contrary:
            truth = -truth
        noise = seeded("rating", text.rpartition("\n")[0]).normal()
        yes = 0.5 + 0.05 * (truth * (3 if self.world.encodes == "nothing" else 0.7) + noise)
        return np.array([yes, 1 - yes])[:: 1 if WORDINGS.get(text.rpartition("\n")[2], True) else -1]

    def is_wrong(self, text, patch):
        label, group, question = parse(text)
        if self.world.fails == "always":
            return True
        if group is None or self.world.fails == "never" or label != (self.world.fails == "when pushed"):
            return False
        if self.along_signal(patch) < -0.8:
            return self.world.contrary
        return seeded("wrong", group, question.key).random() < 0.6


@dataclass(frozen=True)
class Planted(Model):
    world: World = field(default_factory=World)

    def _engine(self):
        return Engine(self.world, self.weights.untrained)


def load(name, **_):
    return Planted(name, "planted", Weights(Path(), f"planted {name}", "cpu", "float32"), world=WORLDS[name])
