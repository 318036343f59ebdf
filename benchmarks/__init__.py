"""The benchmarks behind docs/benchmarks.md and docs/paper.md. Run `python -m benchmarks`."""
