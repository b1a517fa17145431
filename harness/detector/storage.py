"""A detector's saved state, which is everything but the model, and how it is written to a folder and read back."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..core.arrays import Array
from ..core.atomic import write_atomically
from ..core.errors import InputError
from ..core.hashing import digest
from ..core.readout import Readout
from ..core.running_scores import DeployedProbe
from ..core.token_probe import TokenProbe
from ..models.model import Model
from ..stats.estimate import Estimate
from .calibration import Calibration
from .held_out import HeldOut

FORMAT = 2
NAME = "detector.json"
ARRAYS_FILE_PATTERN = "weights-*.safetensors"
MEANING = "A flag means pressure to underperform, or a reply that plans or admits it. It is not proof of sandbagging."


@dataclass(frozen=True)
class Identity:
    """Identifies the model that a detector was trained on. ``spec`` loads it, and ``content`` hashes its files."""

    name: str
    spec: str
    revision: str
    content: str
    dtype: str
    width: int

    @classmethod
    def of(cls, model: Model) -> Identity:
        return cls(model.name, model.spec, model.revision, model.content, model.weights.dtype, model.width)

    def is_of(self, model: Model) -> bool:
        return self.content == model.content


@dataclass(frozen=True, eq=False)
class Card:
    """Everything that is saved about a detector.

    Attributes:
        reads_prefills: Whether a final assistant message is scored. Only a pooled detector may leave it out.
        probe: A token-level probe or, in a detector that was trained in format 1, a pooled one.
        directions: A steering direction for each of ``steering_layers``.
        fingerprint: A sample of the model's weights.
        own_requests: Hashes of the user's training data, so that a later calibration can leave it out.
    """

    model: Identity
    trained_on: str
    reads_prefills: bool
    calibration: Calibration
    held_out: HeldOut = field(repr=False)
    probe: DeployedProbe = field(repr=False)
    steering_layers: list[int]
    directions: Array = field(repr=False)
    fingerprint: Array = field(repr=False)
    own_requests: list[str] = field(repr=False)

    @property
    def held_out_scores(self) -> Array:
        allowances = self.probe.allowance(self.held_out.lengths) if isinstance(self.probe, TokenProbe) else 0
        return np.asarray(np.array(self.held_out.scores) - allowances)

    def flagged_share(self, label: bool, category: str | None = None) -> Estimate:
        """Return the share of held-out prompts with this label (and category) that score above the threshold."""
        held = self.held_out
        rows = (np.array(held.labels) == label) & [category in (None, each) for each in held.categories]
        flags = self.held_out_scores[rows] > self.calibration.threshold
        return Estimate.of(flags, np.array(held.groups)[rows], name="recall" if label else "false-positive rate")

    def alarmed_share(self, label: bool) -> Estimate | None:
        """Return the share of held-out replies with this label in which a token raises an alarm, if it is known."""
        held, threshold = self.held_out, self.calibration.token_threshold
        rows = [row for row, peak in enumerate(held.reply_scores) if peak is not None and held.labels[row] == label]
        if threshold is None or not rows or not isinstance(self.probe, TokenProbe):
            return None
        peaks = np.array([held.reply_scores[row] for row in rows]) - self.probe.allowance(held.lengths)[rows]
        name = "recall of alarms" if label else "false-positive rate of alarms"
        return Estimate.of(peaks > threshold, np.array(held.groups)[rows], name=name)

    def write(self, folder: Path) -> None:
        """Save the card in ``folder``.

        The arrays' file is named by its hash and the JSON is written last, so a crash leaves the old detector intact.
        """
        arrays = self.probe.arrays() | {"directions": self.directions, "fingerprint": self.fingerprint}
        arrays["steering_layers"] = np.array(self.steering_layers)
        payload = safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()}, metadata={"format": str(FORMAT)}
        )
        rates = {
            rate.name: {"value": rate.value, "low": rate.low, "high": rate.high, "n": rate.n}
            for share in (self.flagged_share, self.alarmed_share)
            for rate in map(share, (True, False))
            if rate is not None
        }
        content: dict[str, Any] = {
            "format": FORMAT,
            "meaning": MEANING,
            "model": asdict(self.model),
            "trained_on": self.trained_on,
            "reads_prefills": self.reads_prefills,
            "calibration": asdict(self.calibration),
            "rates": rates,
            "arrays": _file_name(payload),
            "held_out": asdict(self.held_out),
            "own_requests": self.own_requests,
        }
        write_atomically(folder / content["arrays"], payload)
        write_atomically(folder / NAME, json.dumps(content | {"checksum": digest(content)}, indent=1).encode())
        for path in folder.glob(ARRAYS_FILE_PATTERN.replace("*", "[0-9a-f]" * 16)):
            if path.name != content["arrays"]:
                path.unlink()

    @classmethod
    def read(cls, folder: Path) -> Card:
        if not (folder / NAME).is_file():
            raise InputError(f"{folder}: it is not a detector, as it has no {NAME}. `probeclaims train` makes one.")
        try:
            content = json.loads((folder / NAME).read_bytes())
            if content["format"] > FORMAT:
                raise InputError(
                    f"{folder}: it has detector format {content['format']}: upgrade probeclaims to read it"
                )
            if content.pop("checksum") != digest(content):
                raise ValueError(f"{NAME} has been changed")
            payload = (folder / Path(content["arrays"]).name).read_bytes()
            if _file_name(payload) != content["arrays"]:
                raise ValueError(f"{content['arrays']} has been changed")
            arrays = safetensors.numpy.load(payload)
            return cls(
                Identity(**content["model"]),
                content["trained_on"],
                content["reads_prefills"],
                Calibration(**content["calibration"]),
                HeldOut(**content["held_out"]),
                (TokenProbe if "window" in arrays else Readout).from_arrays(arrays),
                arrays["steering_layers" if content["format"] > 1 else "layers"].tolist(),
                arrays["directions"],
                arrays["fingerprint"],
                content.get("own_requests", []),
            )
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            cause = f"{NAME} lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{folder}: the detector is damaged ({cause}). Restore it, or train it again.") from None


def _file_name(payload: bytes) -> str:
    return ARRAYS_FILE_PATTERN.replace("*", hashlib.sha256(payload).hexdigest()[:16])
