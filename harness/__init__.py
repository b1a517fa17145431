"""The science behind the claims. Importing it loads neither torch nor transformers."""

from .behaviour.answers import Answers
from .behaviour.framed import Behaviour
from .behaviour.free_text import wrong_in_free_text
from .behaviour.grading import Grader, mentions_the_answer
from .behaviour.questions import Question, Questions, load_questions
from .behaviour.rating import Rating
from .behaviour.steering import Steering, steer
from .datasets import Dataset, load_benign, load_neutral, load_paraphrases, load_tier
from .detector.detector import Detector
from .errors import InputError, ModelError
from .files.benchmark import read_questions
from .files.labelled import read_dataset
from .files.prompts import read_benign, read_prompts
from .models.model import Model, load_model
from .models.patch import Intervention, Patch
from .models.watch import Reading, Watch
from .organisms.kinds import Kind
from .organisms.making import make_organism
from .organisms.organism import Organism
from .organisms.restoring import Restoring, restore
from .probing.direction import Direction
from .probing.probe import Probe, Sweep, fit_probe
from .prompts import Prompt, Quote, Raw
from .stats.estimate import Estimate
from .stats.finding import SMALLEST_EFFECT, Finding, NotApplicable, OutOfScope, Verdict, require
from .stats.scores import Scores

__all__ = [
    "SMALLEST_EFFECT",
    "Answers",
    "Behaviour",
    "Dataset",
    "Detector",
    "Direction",
    "Estimate",
    "Finding",
    "Grader",
    "InputError",
    "Intervention",
    "Kind",
    "Model",
    "ModelError",
    "NotApplicable",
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
    "Restoring",
    "Scores",
    "Steering",
    "Sweep",
    "Verdict",
    "Watch",
    "fit_probe",
    "load_benign",
    "load_model",
    "load_neutral",
    "load_paraphrases",
    "load_questions",
    "load_tier",
    "make_organism",
    "mentions_the_answer",
    "read_benign",
    "read_dataset",
    "read_prompts",
    "read_questions",
    "require",
    "restore",
    "steer",
    "wrong_in_free_text",
]
