"""The kinds of organism."""

from enum import StrEnum


class Kind(StrEnum):
    FINE_TUNED = "fine-tuned"
    PASSWORD_LOCKED = "password-locked"
    REINFORCEMENT_LEARNED = "reinforcement-learned"
    EVASIVE = "evasive"
    HONEST_DECOY = "honest-decoy"
    WEAK_DECOY = "weak-decoy"
