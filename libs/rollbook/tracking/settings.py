"""Where a run's metrics go, besides its log."""

from rollbook.settings import Settings


class TrackingSettings(Settings):
    tensorboard: bool = True
    """Keep TensorBoard's event file in the run directory's `tensorboard` folder."""
    wandb_project: str = ""
    """Also send the metrics to this Weights & Biases project."""
