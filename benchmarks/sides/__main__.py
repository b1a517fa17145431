"""Time one side on the job in a folder, and leave its activations, AUROCs and times there."""

import importlib
import json
import sys
import time
from pathlib import Path

import numpy as np

from .job import Job

name, folder = sys.argv[1], Path(sys.argv[2])
side, job = importlib.import_module(f"{__package__}.{name}"), Job(**json.loads((folder / "job.json").read_bytes()))
capture = side.load(job)
started = time.perf_counter()
activations = capture()
captured = time.perf_counter()
aurocs = side.sweep(job, activations) if job.tiers else []
seconds = [captured - started, time.perf_counter() - captured]
np.savez(folder / f"{name}.npz", activations=activations, aurocs=aurocs, seconds=seconds)
