"""Sampling through a vLLM server, over HTTP. Nothing here imports vLLM or holds a model."""
