"""The numbers that steer the factored method. `benchmarks.ablation` measures each one's worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DescentSettings:
    """A cycle chooses constraints, builds a preconditioner, and takes some L-BFGS steps."""

    # A cycle takes so many steps at accuracies over and under `tight`. Its set-up costs about 20.
    steps: tuple[int, int] = (40, 80)
    tight: float = 2e-3
    memory: int = 6  # L-BFGS keeps few steps, as older ones were taken under other multipliers.
    update_every: int = 10  # The multipliers wait so many steps, as an update disturbs L-BFGS.
    # Once a step gains under this share of the accuracy, a multiplier update gains more.
    small_decrease: float = 0.05
    least_steps: int = 3  # After an update, L-BFGS needs these before its steps are long again.
    cycles: float = 1.2  # A round has this many, divided by the fourth root of its accuracy.
    patience: int = 4  # After so many cycles without gain, a new scan is more likely to help.
    # A constraint is left out of a cycle if its kink is this many times the expected move away.
    margin: float = 3.0
    first_move: float = 0.007  # A first cycle is expected to move by this plus the accuracy's root.
    moved_quantile: float = 0.99  # This quantile of a cycle's moves is expected of the next.
    most_harm: float = 0.1  # A cycle is repeated if left-out constraints cost this, or the gap.
    first_length: float = 0.3  # The preconditioner leaves out cross terms, so 1 would overshoot.
    # A new column of the factor has this length, at which it can grow and does no harm. One that
    # weighs under this times accuracy / d is dropped.
    short_column: float = 1e-2
    # The preconditioner is estimated from so many constraints, and so many more for each feature.
    sample: tuple[int, int] = (1000, 10)
    least_curvature: float = 0.02  # With this share of the mean, no direction gets an endless step.


@dataclass(frozen=True)
class PenaltySettings:
    """A hinge is rounded off over a width, relative to its distances. The penalty is 1 / width."""

    maximum_width: float = 0.5  # A maximum's multipliers share a budget, which steadies them.
    whole_width: float = 0.3  # A large share of the rows of a term on M sit at their kinks.
    widths: tuple[float, float] = (0.02, 0.8)  # Narrower slows L-BFGS, and wider the multipliers.
    free_share: float = 0.7  # So many constraints sit at kinks, for each free entry of the factor.
    width_per_spread: float = 6.0  # This keeps those constraints in the rounded part as they move.
    length_power: float = 0.75  # At one penalty, a longer constraint adds more curvature.
    # Lengths are kept within these multiples of the median, as equal points have none.
    lengths: tuple[float, float] = (0.05, 1e6)
    per_curvature: float = 8.0  # Beside a Frobenius term, an update leaves 1 / 9 of an error.


DESCENT, PENALTY = DescentSettings(), PenaltySettings()
