"""The numbers that steer interior point. `benchmarks.ablation` measures each one's worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InteriorSettings:
    """Where the iteration starts, and when it ends."""

    most_iterations: int = 150  # This is ten times the usual, so no round can use up the solve.
    patience: int = 5  # Once only rounding is left, so many iterations may pass without a gain.
    gain: float = 0.8  # An error that falls by less is noise.
    spent: float = 1e-3  # With the gap under this share of the error, the rest is rounding.
    # A step goes from the first to the second share of the way to the boundary, by how long the
    # predicted step was.
    fractions: tuple[float, float] = (0.9, 0.99)
    short_prediction: float = 0.3  # A shorter predicted step says little of the second order.
    constraints_per_overrun: int = 200  # Overrunning more would undo the step's gain.
    most_overruns: int = 500
    short_step: float = 1.4  # A step longer than 1 over this gains too little by overrunning.
    setbacks: int = 5  # Bold steps can cycle, so none overruns after this many rises of the gap.
    dual_lag: float = 10.0  # Overruns add to the dual error, which must stay within so many gaps.
    spread_per_gap: float = 0.2  # The start lies the root of this times the gap inside the cone.
    least_spread: float = 1e-3  # Nearer the boundary, the first steps are blocked.
    spread_per_band: float = 0.02  # This keeps the start within the listed constraints' band.
    narrowest: float = 0.01  # However narrow that band is, this share of the spread remains.
    barrier: float = 2.5  # The dual matrix starts this many times larger than the cost.
    cone_share: float = 10.0  # The constraints' barrier is at most this many times the cone's.
    point_slack: float = 0.1  # A point's slack starts this share of a constraint's size too high.


INTERIOR = InteriorSettings()
