"""Measuring a model on benchmarks, from the command line or during a run."""
