"""Speed and memory, side by side with FastNetMon: `python -m benchmarks.speed --help`."""
