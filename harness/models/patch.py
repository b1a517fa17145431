"""Changes to the residual stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..arrays import Array
from ..cache import array_digest, digest


@dataclass(frozen=True, eq=False)
class Patch:
    """Steering or ablation along one vector.

    Without ``levels``, the vector is added at ``layer``, from the last prompt token on. With them it
    is a unit vector, whose component is set to ``levels[k]`` at layer ``layer + k``, at every position.
    """

    layer: int
    vector: Array
    levels: Array | None = None

    @cached_property
    def key(self) -> str:
        arrays = [self.vector] if self.levels is None else [self.vector, self.levels]
        return digest(int(self.layer), [array_digest(array.astype(np.float32)) for array in arrays])

    @property
    def layers(self) -> range:
        return range(self.layer, self.layer + (1 if self.levels is None else len(self.levels)))

    def start(self, prompt_length: int) -> int:
        """The first position that is changed."""
        return prompt_length - 1 if self.levels is None else 0


@dataclass(frozen=True)
class Intervention:
    """A patch for every prompt, fitted without that prompt's group."""

    name: str
    default: Patch
    held_out: Mapping[str, Patch] = field(default_factory=dict)

    def patches(self, groups: Sequence[str]) -> list[Patch]:
        return [self.held_out.get(group, self.default) for group in groups]
