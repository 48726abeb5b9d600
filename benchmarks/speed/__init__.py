"""Speed benchmarks against peer libraries. Run `python -m benchmarks.speed --help`."""
