"""The scripts that measure and write the figures in these pages."""
