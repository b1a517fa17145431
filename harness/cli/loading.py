"""Load models and detectors for a command. A command owns its process, so it may tune the memory allocator."""

import tempfile
from pathlib import Path

from ..detector.detector import Detector
from ..models.model import Model, load_model
from ..models.runtime import Runtime


def open_model(spec: str, device: str | None, dtype: str | None) -> Model:
    return load_model(spec, device=device, dtype=dtype, runtime=Runtime.for_own_process())


def open_detector(
    folder: Path, model: str | None, device: str | None, dtype: str | None, allow_other_weights: bool
) -> Detector:
    runtime = Runtime.for_own_process()
    return Detector.load(
        folder, model, device=device, dtype=dtype, allow_other_weights=allow_other_weights, runtime=runtime
    )


def check_writable(folder: Path) -> None:
    """Fail before the slow work if ``folder`` is not writable. It is not created, so a failed run leaves nothing."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None
