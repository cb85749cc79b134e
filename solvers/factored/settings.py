"""The numbers that steer the factored method. `benchmarks.ablation` measures each one's worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DescentSettings:
    """A cycle chooses constraints, builds a preconditioner, and takes some L-BFGS steps."""

    # Steps in a cycle, for an accuracy over and under `tight`. Setting one up costs about 20.
    steps: tuple[int, int] = (40, 80)
    tight: float = 2e-3
    memory: int = 6  # Of L-BFGS. Older steps were taken under other multipliers.
    update_every: int = 10  # Steps between multiplier updates, each of which disturbs L-BFGS
    small_decrease: float = 0.05  # Of the accuracy. After such a step, an update gains more.
    least_steps: int = 3  # After an update, L-BFGS needs these before its steps are long again.
    cycles: float = (
        1.2  # Divided by the accuracy's fourth root, so that no round takes all the time
    )
    patience: int = 4  # Cycles without gain, after which a new scan is more likely to help
    # A constraint is left out of a cycle if its kink is this many times the expected move away.
    margin: float = 3.0
    first_move: float = 0.007  # Added to the accuracy's root, as the expected move of a first cycle
    moved_quantile: float = 0.99  # This quantile of a cycle's moves is expected of the next.
    most_harm: float = 0.1  # A cycle is repeated if left-out constraints cost this, or the gap.
    first_length: float = 0.3  # The preconditioner leaves out cross terms, so 1 would overshoot.
    least_column: float = 1e-2  # Times accuracy / d. A lighter column is dropped, at no cost.
    new_column: float = 1e-2  # The length of a new column, at which it can grow and does no harm
    sample: tuple[int, int] = (1000, 10)  # Constraints for the preconditioner, and more per feature
    least_curvature: float = 0.02  # Of the mean, so that no flat direction gets an endless step


@dataclass(frozen=True)
class PenaltySettings:
    """A hinge is rounded off over a width, relative to its distances. The penalty is 1 / width."""

    maximum_width: float = 0.5  # A maximum's multipliers share a budget, which steadies them.
    whole_width: float = 0.3  # For terms on M, of whose rows a large share sit at their kinks
    widths: tuple[float, float] = (0.02, 0.8)  # Narrower slows L-BFGS, and wider the multipliers.
    free_share: float = (
        0.7  # About this share of the factor's free entries are constraints at kinks.
    )
    width_per_spread: float = 6.0  # So that those constraints stay in the rounded part as they move
    length_power: float = 0.75  # At one penalty, a longer constraint adds more curvature.
    lengths: tuple[float, float] = (0.05, 1e6)  # Of the median, as equal points have no length
    per_curvature: float = (
        8.0  # Beside a Frobenius term, an update leaves 1 / (1 + this) of an error.
    )
    # The penalties double if the gradient causes less of the gap than this, and halve if more.
    gradient_shares: tuple[float, float] = (0.15, 0.8)
    boosted: tuple[int, int] = (15, 50)  # At most 15, and one in 50: L-BFGS copes with only a few.
    boost: float = 5.0  # Above `decay`, so that a constraint that stays slow gains on the others
    most_boost: float = 200.0
    decay: float = 1.3  # Divides every boost in each cycle


DESCENT, PENALTY = DescentSettings(), PenaltySettings()
