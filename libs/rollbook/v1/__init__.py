"""Stubs that `make proto` generates from proto/rollbook/v1."""
