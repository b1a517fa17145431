"""Hypothesis as an instrument: edits that should not matter, and how often they do."""
