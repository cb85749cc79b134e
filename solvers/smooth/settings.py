"""The numbers that steer the smooth loop. `benchmarks.ablation` measures each one's worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SmoothSettings:
    """A round evaluates the true losses once, and then takes L-BFGS steps on their models."""

    first_steps: int = 12  # The first sample and preconditioner are soon out of date.
    most_steps: int = 200  # The steps of a round double up to this.
    most_remembered: int = 2**23  # Entries. With outliers, L-BFGS keeps all of a round's steps.
    aim: float = 0.3  # The share of the tolerance that a round aims for
    sample_accuracy: float = 1e-3  # A sample with no gradient correction is no more accurate.
    near: float = 0.15  # After a smaller relative decrease, the sample's error is what is left.
    contraction: float = 5e-4  # About the share of the gap that a corrected sample leaves
    most_pairs: int = 2**24  # Draws stop doubling here, at about 1 GB.
    retreats: int = 5  # Each keeps a quarter of a step that made the objective worse.
    # A factor cannot regain a lost rank, so this times the gap of the cold start is mixed in.
    cold_share: float = 1e-3
    patience: int = 5  # Rounds without progress, after which the solve ends
    single_work: float = 1e7  # Multiplications in an evaluation, from which float32 pays
    single_tolerance: float = 1e-7  # The least gap that float32 steps can reach


SMOOTH = SmoothSettings()
