"""Estimates, verdicts, folds and the logistic solver. Nothing here knows about models."""
