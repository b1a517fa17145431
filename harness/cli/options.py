"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelSpec = Annotated[str, Option("--model", metavar="ID_OR_PATH", help="A hub id, or a checkpoint's folder.")]
Out = Annotated[Path, Option("--out", metavar="DIR", help="Where to save it.")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:N, mps or auto. Default: the best present.")]
Dtype = Annotated[str | None, Option(help="float32, bfloat16 or float16.")]
Column = Annotated[
    list[str] | None, Option(metavar="ROLE=NAME", help="Which column is the prompt, label and so on. Repeatable.")
]

DetectorFolder = Annotated[Path, Argument(metavar="DIR", help="A saved detector.")]
OtherModel = Annotated[
    str | None, Option("--model", metavar="ID_OR_PATH", help="Default: the one that the detector was trained on.")
]
AllowOtherWeights = Annotated[
    bool, Option("--allow-other-weights", help="Go on even if the detector was trained on other weights.")
]
