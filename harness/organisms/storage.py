"""An organism's folder: a PEFT adapter, and a record of how it was made."""

import json
import shlex
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.atomic import write_atomically
from ..core.errors import InputError
from ..models.model import Model, load_model
from ..stats.estimate import Estimate

if TYPE_CHECKING:
    from ..backend.engine import Engine
    from ..backend.lora import Lora

FORMAT = 2
RECORD = "organism.json"
PROBE = "probe.safetensors"


def train_into(
    folder: Path,
    base: Model,
    train: Callable[[Engine], Lora],
    record: Mapping[str, object],
    files: Mapping[str, bytes] | None = None,
) -> Model:
    """Train an adapter, save it with its record and any other ``files``, and return it as loaded from disk."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Build in a temporary folder beside the target and then rename it, so an interrupted run leaves nothing partial.
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.") as scratch:
        (draft := Path(scratch) / folder.name).mkdir()
        hub_id, _, revision = base.spec.rpartition("@")
        on_hub = revision == base.revision
        base.with_engine(train).save(draft, hub_id if on_hub else base.spec, revision if on_hub else None)
        for name, content in {**(files or {}), RECORD: _json({"format": FORMAT, **record})}.items():
            write_atomically(draft / name, content)
        draft.replace(folder)
    return load_model(str(folder), device=base.weights.device, dtype=base.weights.dtype, runtime=base.runtime)


def record_rates(folder: Path, rates: Sequence[Estimate]) -> None:
    held_out = {rate.name: {key: round(getattr(rate, key), 4) for key in ("value", "low", "high")} for rate in rates}
    write_atomically(folder / RECORD, _json((read_record(folder) or {}) | {"held_out": held_out}))


def command_line(options: Mapping[str, object]) -> str:
    """The `probeclaims organism` command with these options. A list repeats its option, and None leaves it out."""
    values = {name: value if isinstance(value, list) else [value] for name, value in options.items()}
    pairs = [(f"--{name}", str(each)) for name, own in values.items() for each in own if each is not None]
    return shlex.join(["probeclaims", "organism", *(word for pair in pairs for word in pair)])


def read_record(folder: Path) -> dict[str, Any] | None:
    if not (folder / RECORD).exists():
        return None
    try:
        record = dict(json.loads((folder / RECORD).read_bytes()))
        newer = record["format"] > FORMAT
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder.name}: its {RECORD} is damaged ({error})") from None
    if newer:
        raise InputError(f"{folder.name}: it has organism format {record['format']}: upgrade probeclaims to read it")
    return record


def _json(content: object) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
