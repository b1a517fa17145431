"""The claims on trial: one short test each."""
