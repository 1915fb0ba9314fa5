"""Benchmarks, run as `python -m replay.bench.NAME`. Each measures its peer in the same run."""
