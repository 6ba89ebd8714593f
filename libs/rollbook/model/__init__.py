"""The tuned torch path: sampling, prefix packing, losses and checkpoints. It knows no recipe."""
