"""Training on DeepSpeed's ZeRO. Every rank makes the same calls, and only rank 0 touches files."""
