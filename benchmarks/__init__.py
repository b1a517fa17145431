"""Speed and memory, measured beside what one would use instead. Run it as `python -m benchmarks`."""
