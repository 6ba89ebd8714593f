"""Runs untrusted programs in isolation, and judges their results outside it."""
