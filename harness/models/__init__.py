"""Weightless handles on models, whose measurements go through the cache."""
