"""Run the benchmarks that are named, or all that suit this machine."""

import argparse
import platform
from importlib.metadata import version

import torch
from transformers import logging

from . import (
    capture,
    fine_tuning,
    generation,
    gpu,
    interfaces,
    monitor,
    prefix,
    probes,
    questions,
    scaling,
    steering,
    token_probes,
)
from .timing import Options

BENCHMARKS = {
    "tiers": capture.tiers,
    "olmo": capture.olmo,
    "unshared": capture.unshared,
    "transcripts": capture.transcripts,
    "questions": questions.main,
    "generation": generation.main,
    "fine_tuning": fine_tuning.main,
    "steering": steering.main,
    "probes": probes.main,
    "token_probes": token_probes.main,
    "monitor": monitor.main,
    "interfaces": interfaces.main,
    "released": interfaces.released,
    "scaling": scaling.claims,
    "tenfold": scaling.commands,
    "prefix": prefix.main,
    "gpu": gpu.main,
}

parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
parser.add_argument("--repeats", type=int, default=3, help="The sides take turns, this many times.")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--peers", default=".peers/bin/python", help="The Python that has the other tools.")
given = parser.parse_args()
if unknown := set(given.names) - set(BENCHMARKS):
    parser.error(f"there is no benchmark named {unknown.pop()}")
logging.disable_progress_bar()
print(f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads;", end=" ")
print(", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "scikit-learn")))
for name in given.names or [name for name in BENCHMARKS if name != "gpu" or torch.cuda.is_available()]:
    print(f"\n== {name}", flush=True)
    BENCHMARKS[name](Options(given.model, given.repeats, given.peers))
