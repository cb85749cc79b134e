"""The numbers that steer interior point. `benchmarks.ablation` measures each one's worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InteriorSettings:
    """Where the iteration starts, and when it ends."""

    most_iterations: int = 150  # Ten times the usual: no round may use up the solve
    patience: int = 5  # Iterations without gain, once only rounding is left to remove
    gain: float = 0.8  # An error that falls by less is noise
    spent: float = 1e-3  # With the gap under this share of the error, the rest is rounding
    setbacks: int = 5  # Bold steps can cycle: after so many rises of the gap, none may overrun
    dual_lag: float = 10.0  # Of the gap: undoing an overrun adds to a residual that must keep up
    spread_per_gap: float = 0.2  # Squared: a metric lies about the root of its gap from the optimum
    least_spread: float = 1e-3  # Nearer the boundary, the first steps are blocked
    spread_per_band: float = 0.04  # So that the start lies within the listed constraints' band
    narrowest: float = 0.01  # Of the spread, however narrow that band is
    barrier: float = 2.5  # Of the spread's even share, so that the dual starts larger than the pull
    cone_share: float = 10.0  # The constraints' barrier over the cone's, which more would drown
    point_slack: float = 0.1  # Of a constraint's size: how far inside its bound a slack starts


INTERIOR = InteriorSettings()
