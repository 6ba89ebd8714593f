"""Sending a run's metrics to TensorBoard and to Weights & Biases, by following its log."""
