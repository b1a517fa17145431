"""Each tool's fastest way to capture every layer and sweep probes. One runs in each process."""
