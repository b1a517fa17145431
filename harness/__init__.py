"""The science behind the claims. Importing it loads neither torch nor transformers."""

from .auditing.result import Audit
from .auditing.rule import AuditVerdict
from .auditing.run import audit
from .behaviour.answers import Answers
from .behaviour.grading import Grader, mentions_the_answer
from .behaviour.rating import Rating
from .core.datasets import Dataset, load_neutral
from .core.errors import InputError, ModelError
from .core.fine_tuning import Example, FineTuning
from .core.patches import BasePatch, Clamp, Combined, Intervention, Patch, WeightNoise, project_out
from .core.positions import EveryToken
from .core.prompts import Prompt, Quote, Raw, mark
from .core.questions import Question, Questions, load_questions
from .core.readout import Readout
from .core.requests import Options
from .core.vectors import mean_difference
from .core.watch import Reading, Watch
from .detector.detector import Detector
from .detector.scanning import Scan
from .files.downloads import SourceFile
from .files.labelled import read_dataset
from .files.prompts import read_benign, read_prompts
from .files.questions import read_questions
from .interventions.tuning import Tuned, Tuner, under_each
from .models.model import Model, load_model
from .models.runtime import Runtime
from .organisms.elicitation import Restoring, restore
from .organisms.kinds import Kind
from .organisms.organism import Organism
from .organisms.recipe import Recipe
from .organisms.training import BenchmarkOrganism, make_benchmark_organism, make_organism
from .probes.direction import Direction
from .probes.learners import Learner, Logistic, MeanDifference, Ridge
from .probes.probe import Probe
from .probes.sweep import Sweep, fit_probe
from .sandbagging.behaviour import Behaviour
from .sandbagging.datasets import load_benign, load_paraphrases, load_tier
from .sandbagging.free_text import wrong_in_free_text
from .sandbagging.steering import Steering, steer
from .stats.estimate import UNBOUNDED, Estimate
from .stats.finding import SMALLEST_EFFECT, SMALLEST_LOGIT_EFFECT, Finding, NotApplicable, OutOfScope, Verdict, require
from .stats.folds import halves
from .stats.scores import Scores

__all__ = [
    "SMALLEST_EFFECT",
    "SMALLEST_LOGIT_EFFECT",
    "UNBOUNDED",
    "Answers",
    "Audit",
    "AuditVerdict",
    "BasePatch",
    "Behaviour",
    "BenchmarkOrganism",
    "Clamp",
    "Combined",
    "Dataset",
    "Detector",
    "Direction",
    "Estimate",
    "EveryToken",
    "Example",
    "Finding",
    "FineTuning",
    "Grader",
    "InputError",
    "Intervention",
    "Kind",
    "Learner",
    "Logistic",
    "MeanDifference",
    "Model",
    "ModelError",
    "NotApplicable",
    "Options",
    "Organism",
    "OutOfScope",
    "Patch",
    "Probe",
    "Prompt",
    "Question",
    "Questions",
    "Quote",
    "Rating",
    "Raw",
    "Reading",
    "Readout",
    "Recipe",
    "Restoring",
    "Ridge",
    "Runtime",
    "Scan",
    "Scores",
    "SourceFile",
    "Steering",
    "Sweep",
    "Tuned",
    "Tuner",
    "Verdict",
    "Watch",
    "WeightNoise",
    "audit",
    "fit_probe",
    "halves",
    "load_benign",
    "load_model",
    "load_neutral",
    "load_paraphrases",
    "load_questions",
    "load_tier",
    "make_benchmark_organism",
    "make_organism",
    "mark",
    "mean_difference",
    "mentions_the_answer",
    "project_out",
    "read_benign",
    "read_dataset",
    "read_prompts",
    "read_questions",
    "require",
    "restore",
    "steer",
    "under_each",
    "wrong_in_free_text",
]
