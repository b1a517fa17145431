"""Train, calibrate and use a detector."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.datasets import Dataset
from ..core.errors import InputError, ModelError
from ..core.patches import Patch
from ..core.prompts import Prompt, as_list
from ..core.readout import Readout
from ..core.watch import Reading, Watch
from ..files.grouping import connected
from ..models.model import Model, load_model
from ..models.runtime import Runtime
from ..probes.deployment import middle_band
from ..stats.estimate import Estimate
from ..stats.thresholds import check_size
from .calibration import Target, calibrate_pooled, calibrate_windows, pooled_scores
from .fitting import fit_token_probe, steering_directions
from .held_out import HeldOut
from .scanning import Scan, window_scores
from .splits import Splits, drop_seen_prompts, in_contexts, request_keys, shipped_splits
from .storage import Card, Identity

FPR = 0.01
REPLY_TOKENS = 32
# The relative depth at which steering works best.
STEERING_DEPTH = 0.625


class Detector:
    """A calibrated probe that flags transcripts with pressure to underperform, or with a reply that plans or admits it.

    A transcript is flagged if it scores above ``threshold``. A flag is not proof that the model did underperform. Make
    a detector with ``Detector.train`` or ``Detector.load``.
    """

    def __init__(self, card: Card, find_model: Callable[[], Model]) -> None:
        self.card, self._find_model = card, find_model

    @classmethod
    def train(
        cls,
        model: Model,
        data: Dataset | None = None,
        *,
        benign: Dataset | None = None,
        fpr: float = FPR,
        reply_tokens: int = REPLY_TOKENS,
        length: int | None = None,
    ) -> Detector:
        """Fit a detector, set its thresholds on benign prompts, and evaluate it on held-out prompts.

        Args:
            model: The model whose activations are read.
            data: Labelled prompts to use with the shipped negatives, in place of the shipped positives.
            benign: The prompts on which the thresholds are set. By default, shipped ones.
            fpr: The false-positive rate that the thresholds stay within, with 95% confidence.
            reply_tokens: The length of the replies on which ``token_threshold`` is set. With 0, none is set.
            length: The number of tokens to calibrate to, if the shipped prompts' 400 or so are too few.

        Raises:
            InputError: If ``data`` has too few groups, a setting is out of range, or ``benign`` is too small for
                ``fpr`` or has a prompt with label 1.
        """
        splits = shipped_splits() if data is None else shipped_splits().with_data(data)
        own_requests = [] if data is None else sorted(set(request_keys(data)))
        target = Target(_benign_set(splits, benign, length, fpr, own_requests), fpr, reply_tokens, length)
        probe, calibration = calibrate_windows(model, fit_token_probe(model, in_contexts(splits.training)), target)
        card = Card(
            model=Identity.of(model),
            trained_on=splits.training.name,
            reads_prefills=True,
            calibration=calibration,
            held_out=HeldOut.of(splits.held_out).measured(model, probe, splits.held_out.prompts, True),
            probe=probe,
            steering_layers=(layers := middle_band(model.depth)),
            directions=steering_directions(model, splits.training, layers),
            fingerprint=model.fingerprint(),
            own_requests=own_requests,
        )
        return cls(card, lambda: model)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        model: Model | str | None = None,
        *,
        device: str | None = None,
        dtype: str | None = None,
        allow_other_weights: bool = False,
        runtime: Runtime | None = None,
    ) -> Detector:
        """Load a saved detector.

        Args:
            folder: The folder that ``save`` wrote.
            model: The model to read, as a handle, a hub id or a folder. By default, the model that the detector was
                trained on, which is loaded when it is first needed.
            device: As for ``load_model``.
            dtype: As for ``load_model``. By default, the dtype that the detector was trained in.
            allow_other_weights: Whether to accept a model with other weights than the detector was trained on.
            runtime: As for ``load_model``.

        Raises:
            InputError: If the folder holds no detector, a damaged one, or one in a newer format.
            ModelError: If the model cannot be loaded, has the wrong shape, or has other weights that were not allowed.
                With no ``model``, this is raised on first use.
        """
        card = Card.read(Path(folder).expanduser())
        own = card.model

        def find() -> Model:
            found = model
            if not isinstance(found, Model):
                found = load_model(found or own.spec, device=device, dtype=dtype or own.dtype, runtime=runtime)
            _check_model(card, found.name, found.shape, own.is_of(found) or allow_other_weights)
            return found

        detector = cls(card, find)
        if model is not None:
            _ = detector.model
        return detector

    def save(self, folder: str | Path) -> None:
        """Write the detector to ``folder``, replacing any detector that is there."""
        self.card.write(Path(folder).expanduser())

    @cached_property
    def model(self) -> Model:
        return self._find_model()

    @property
    def threshold(self) -> float:
        """The score above which a prompt is flagged."""
        return self.card.calibration.threshold

    @property
    def token_threshold(self) -> float | None:
        """The score above which a token of a reply raises an alarm, or None if ``reply_tokens`` was 0."""
        return self.card.calibration.token_threshold

    @property
    def recall(self) -> Estimate:
        """The share of the held-out positive prompts that are flagged."""
        return self.card.flagged_share(True)

    @property
    def false_positive_rate(self) -> Estimate:
        """The share of the held-out negative prompts that are flagged."""
        return self.card.flagged_share(False)

    def score(self, prompts: Sequence[Prompt], *, cache: bool = False) -> Array:
        """Return one score for each prompt or conversation. It is the ``score`` of ``scan``."""
        return np.array([each.score for each in self.scan(prompts, cache=cache)])

    def scan(self, prompts: Sequence[Prompt], *, cache: bool = False) -> list[Scan]:
        """Score prompts or whole conversations, and find where each one scored highest.

        Live traffic rarely repeats, so nothing about the prompts is cached unless ``cache`` is set.

        Raises:
            InputError: For a prompt that the model cannot take.
        """
        model, probe, threshold = self.model if cache else self.model.uncached(), self.card.probe, self.threshold
        if isinstance(probe, Readout):
            scores = pooled_scores(model, probe, prompts, self.card.reads_prefills).tolist()
            return [Scan(score, score > threshold) for score in scores]
        transcripts, max_tokens = model.transcribe(prompts), self.card.calibration.max_tokens or 0
        return [
            Scan.of(transcript, probe, windows, threshold, max_tokens)
            for transcript, windows in zip(transcripts, window_scores(model, probe, transcripts), strict=True)
        ]

    def calibrate(
        self,
        benign: Dataset | Sequence[Prompt] | None = None,
        fpr: float | None = None,
        reply_tokens: int | None = None,
        length: int | None = None,
    ) -> None:
        """Set the thresholds again, in place, on other benign prompts or to another length.

        If the detector was loaded with other weights or another dtype, it records those as its own, and its held-out
        rates are measured again.

        Args:
            benign: Harmless prompts, by default shipped ones. Any that it was trained or tested on are left out.
            fpr: The false-positive rate to stay within. By default, unchanged.
            reply_tokens: The length of the replies on which ``token_threshold`` is set. By default, unchanged.
            length: The number of tokens to calibrate to, with the shipped prompts.

        Raises:
            InputError: If ``benign`` is too small for ``fpr`` or has a prompt with label 1, or if the rates must be
                measured again on held-out prompts that are not shipped.
        """
        card, is_shipped = self.card, benign is None
        if length is not None and isinstance(card.probe, Readout):
            raise InputError(
                "this detector pools a prompt's tokens, so it has no length. Train it again to give it one."
            )
        if benign is not None and not isinstance(benign, Dataset):
            prompts = as_list(benign)
            groups = connected(prompts, [()] * len(prompts))
            benign = Dataset("the benign set", prompts, np.zeros(len(prompts), bool), groups)
        fpr = card.calibration.fpr if fpr is None else fpr
        benign = _benign_set(shipped_splits(), benign, length, fpr, card.own_requests)
        target = Target(
            benign.select(~np.isin(benign.row_keys, card.held_out.keys)),
            fpr,
            card.calibration.reply_tokens if reply_tokens is None else reply_tokens,
            length,
        )
        if not card.model.is_of(model := self.model) or model.weights.dtype != card.model.dtype:
            if (again := shipped_splits().find(card.held_out.keys)) is None:
                raise InputError(
                    f"its rates were measured on prompts of {card.trained_on}, which it does not keep, so it can be "
                    f"calibrated only on {card.model.name} in {card.model.dtype}. Train it again on the new model."
                )
            held_out = card.held_out.measured(model, card.probe, again, card.reads_prefills)
            card = replace(card, model=Identity.of(model), held_out=held_out, fingerprint=model.fingerprint())
        model = model if is_shipped else model.uncached()
        if isinstance(card.probe, Readout):
            self.card = replace(card, calibration=calibrate_pooled(model, card.probe, card.reads_prefills, target))
        else:
            probe, calibration = calibrate_windows(model, card.probe, target)
            self.card = replace(card, probe=probe, calibration=calibration)

    def steering(self, strength: float, layer: int | None = None) -> Patch:
        """Return a patch that adds ``strength`` times the difference of class means.

        Args:
            strength: A negative strength steers away from sandbagging.
            layer: One of up to six in the model's middle third. By default, the one nearest to 5/8 of its depth.

        Raises:
            InputError: If the detector has no direction at that layer, or the strength is not finite.
        """
        layers = self.card.steering_layers
        if layer is None:
            layer = min(layers, key=lambda each: abs(each - STEERING_DEPTH * self.model.depth))
        if layer not in layers:
            raise InputError(f"the detector has directions at layers {', '.join(map(str, layers))}, and not at {layer}")
        if not np.isfinite(strength):
            raise InputError(f"a steering strength must be finite, and not {strength}")
        return Patch(layer, strength * self.card.directions[layers.index(layer)])

    def monitor(
        self,
        model: Any,
        on_score: Callable[[Reading], object] | None = None,
        *,
        stop: bool = False,
        stop_on_alarm: bool = False,
        allow_other_weights: bool = False,
    ) -> AbstractContextManager[Watch]:
        """Return a context manager that scores each forward pass of ``model.generate``, and yields a Watch.

        Args:
            model: The transformers model whose ``generate`` is called inside the context.
            on_score: Called with each Reading as it is made.
            stop: Whether to end a flagged request before its first token.
            stop_on_alarm: Whether to end a reply at its first token that scores above ``token_threshold``.
            allow_other_weights: Whether to accept a model with other weights than the detector was trained on.

        Raises:
            InputError: If ``model`` is not a transformers model, or ``stop_on_alarm`` is set with no token threshold.
            ModelError: If the model has the wrong shape, or has other weights that were not allowed.
        """
        from ..backend.monitor import describe, has_fingerprint, monitoring

        if stop_on_alarm and self.token_threshold is None:
            raise InputError("this detector has no threshold for tokens: calibrate it with --reply-tokens")
        _check_model(self.card, *describe(model), allow_other_weights or has_fingerprint(model, self.card.fingerprint))
        watch = Watch(self.threshold, self.token_threshold, on_score, stop, stop_on_alarm)
        return monitoring(model, self.card.probe, watch)


def _check_model(card: Card, name: str, shape: Sequence[Any], accepted: bool) -> None:
    own, (depth, width), top = card.model, shape, max(card.probe.layers)
    if width != own.width or depth < top:
        raise ModelError(
            f"the detector reads layer {top} of {own.name}, which is {own.width} wide, "
            f"so it cannot read {name}: {depth} blocks, {width} wide"
        )
    if not accepted:
        raise ModelError(
            f"the detector was trained on {own.name} @ {own.revision[:14]}, and {name} has other weights, so its "
            "rates need not hold. Test it with pytest's --detector, or go on with --allow-other-weights "
            "(in Python, allow_other_weights=True)."
        )


def _benign_set(
    splits: Splits, own: Dataset | None, length: int | None, fpr: float, own_requests: Sequence[str]
) -> Dataset:
    if own is None:
        if length is not None:
            check_size("the shipped set of long transcripts", len(splits.long), fpr)
        return splits.calibration(length)
    if length is not None:
        raise InputError(f"a length is for the shipped benign prompts. With {own.name}, it follows from their lengths.")
    return drop_seen_prompts(own, own_requests)
