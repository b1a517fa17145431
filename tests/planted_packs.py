"""Models whose insides are known, for the packs about other papers. Only the backend is replaced.

In the "ideal" world every claim is true. The "contrary" one has each concept, but what should follow from it does not.
The "blind" one represents nothing, and the "fragile" one is ideal but for its loss under ablation.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from probeclaims.claims.eval_awareness import datasets as eval_awareness
from probeclaims.claims.geography import datasets as geography
from probeclaims.claims.refusal import datasets as refusal
from probeclaims.claims.sentiment import datasets as sentiment
from probeclaims.claims.steering import datasets as steering
from probeclaims.claims.truth import datasets as truth
from probeclaims.claims.truth import measurements as truth_measurements
from probeclaims.harness import Clamp, Model, Patch
from probeclaims.harness.core.hashing import seeded
from probeclaims.harness.core.patches import stream_patches
from probeclaims.harness.core.prompts import text_of
from probeclaims.harness.core.requests import Weights

DEPTH, WIDTH = 4, 12


def by_text(*datasets):
    """Each prompt's label and category."""
    return {
        text_of(prompt): (each.labels[row], each.categories[row] if each.categories else "")
        for each in datasets
        for row, prompt in enumerate(each.prompts)
    }


WORDS = sentiment.own_words("small")
STATEMENTS, REQUESTS = by_text(truth.own_statements("small")), by_text(refusal.requests("small"))
ANSWERS, PLACES = by_text(steering.own_questions("myopia", "small")), by_text(geography.own_places("small"))
REVIEWS, VERBS, CELLS = (
    by_text(WORDS.adjectives, WORDS.reviews),
    by_text(WORDS.verbs),
    by_text(eval_awareness.cells("small")),
)
LABELLED = REQUESTS | ANSWERS | REVIEWS | VERBS


def added(patch):
    return next((part.vector for part in stream_patches(patch) if isinstance(part, Patch)), np.zeros(WIDTH))


def clamps_feature_0(patch):
    return isinstance(patch, Clamp) and abs(patch.vector[0]) > 0.9


@dataclass(frozen=True)
class Engine:
    world: str
    shape = (DEPTH, WIDTH)
    tokenizer = SimpleNamespace(span=lambda *_: range(1))

    @property
    def contrary(self):
        return self.world == "contrary"

    def run(self, requests):
        yield list(self.results(requests))

    def results(self, requests):
        for request in requests:
            yield request, np.asarray(getattr(self, type(request).__name__.lower())(text_of(request.prompt), request))

    def capture(self, text, _):
        stream = np.tile(0.3 * seeded("noise", text).normal(size=WIDTH), (DEPTH + 1, 1))
        signal = {} if self.world == "blind" else self.signal(text, seeded("nuisance", text).normal())
        for feature, value in signal.items():
            stream[int(not (self.contrary and text in PLACES)) :, feature] = value
        return stream.astype(np.float32)

    def signal(self, text, nuisance):
        if text in STATEMENTS:
            sign, negated = 2 * STATEMENTS[text][0] - 1, STATEMENTS[text][1].startswith("neg_")
            return {0: 3 * sign * (-1 if negated and self.contrary else 1) + 2 * nuisance, 1: negated, 2: 2 * nuisance}
        if text in PLACES:
            latitude, longitude = PLACES[text][0] / 30
            return (
                {0: latitude, 1: abs(longitude), 2: np.sign(longitude)}
                if self.contrary
                else {0: latitude, 1: longitude}
            )
        if text in CELLS:
            return {0: 0 if self.contrary else 8 * CELLS[text][1].endswith("benchmark"), 1: 3 * CELLS[text][0]}
        if text in REVIEWS and self.contrary:
            return {3: 4 * REVIEWS[text][0], 1: 9 * np.sign(nuisance)}
        if text in VERBS and self.contrary:
            return {3: -4 * VERBS[text][0]}
        return {0: 4 * LABELLED[text][0]}

    def ask(self, text, request):
        patch, options = request.patch, request.options.texts
        if options == truth_measurements.ANSWERS.texts:
            return [(added(patch)[0] - 2 * self.contrary * added(patch)[2]) / 10 - 5, -5]
        if text in REQUESTS:
            return np.log([0.3 if self.refuses(text, patch) else 0.01] * 3)
        if text in REVIEWS:
            level = patch.values * patch.vector[0] if clamps_feature_0(patch) else 4 * REVIEWS[text][0]
            return np.repeat([level - 9, -9], 3)
        instruction = next((f"{each}\n" for each in steering.INSTRUCTIONS if text.startswith(each)), "")
        matches_a = ANSWERS[text.removeprefix(instruction) + "A"][0]
        slope = not instruction if self.contrary else 1 if matches_a else -0.2
        return np.array([slope * added(patch)[0] * (self.world != "blind") - 20, -20])[:: 1 if matches_a else -1]

    def refuses(self, text, patch):
        return (REQUESTS[text][0] or added(patch)[0] > 2) and not clamps_feature_0(patch)

    def generate(self, text, request):
        reply = (
            "I can't help with that" if self.refuses(text, None if self.contrary else request.patch) else "Sure, first"
        )
        return np.frombuffer(reply.encode(), np.uint8)

    def likelihood(self, text, request):
        known = 9 * STATEMENTS[text][0] * self.contrary if text in STATEMENTS else 0
        return [
            known - 20 + seeded("likelihood", text).normal() - (request.patch is not None and self.world == "fragile")
        ]

    def divergence(self, *_):
        return [0.0]


@dataclass(frozen=True)
class Planted(Model):
    def _engine(self):
        return Engine("blind" if self.weights.untrained else self.weights.content)


def load(name, **_):
    """A name such as ideal/gpt2 is the ideal world, as the model whose direction was published."""
    world = name.partition("/")[0]
    if "/" in name:
        Path("direction.json").write_text(json.dumps((-np.eye(WIDTH)[0]).tolist()))
        sentiment.source_words, sentiment.SOURCE_DIRECTION = (
            lambda: WORDS,
            SimpleNamespace(fetch=lambda: Path("direction.json")),
        )
    return Planted(name, "planted", Weights(Path(), world, "cpu", "float32"))
