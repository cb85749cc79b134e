"""The numbers that steer the factored method. `benchmarks.ablation` measures each one's worth."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DescentSettings:
    """A cycle: a choice of constraints, a preconditioner, and a run of L-BFGS steps."""

    steps: tuple[int, int] = (40, 80)  # To a loose and a tight accuracy; a cycle's set-up costs 20
    tight: float = 2e-3
    update_every: int = 10  # Steps between updates of the multipliers, which disturb L-BFGS
    small_fall: float = 0.05  # Of the accuracy: after such a step, only an update can gain more
    least_steps: int = 3  # Before that, L-BFGS has not yet found the way from the last update
    cycles: float = 1.2  # Over the accuracy's fourth root: no round may use up the solve
    patience: int = 4  # Cycles without gain, before a fresh scan is the better hope
    margin: float = 3.0  # Times the expected move: constraints farther from their kinks are fixed
    first_move: float = 0.007  # Beside the accuracy's root, which is the move left at a warm start
    moved_quantile: float = 0.99  # Of the last cycle's moves; those that cross anyway are watched
    most_harm: float = 0.1  # A cycle is done again if those cost more than the gap, or than this
    first_length: float = 0.3  # The preconditioner leaves out the cross terms, so 1 overshoots
    steepest_end: float = 0.9  # Of a step's first slope: Wolfe's usual figure for quasi-Newton
    shortest_cut: float = 0.1  # A kink makes the secant's guess at a length far too short
    most_cuts: int = 20
    single_margin: float = 15.0  # How far float32's rounding must lie below the accuracy
    single_range: float = 1e6  # Fourth powers of coordinates must fit in float32
    dying: float = 1e-2  # Of a column's even share of the accuracy: dropping it costs nothing
    seed: float = 1e-2  # The length of a new column: it can grow, and does no harm meanwhile
    panel_width: int = 128  # Each panel passes over all the pairs, so they should be few
    sample: tuple[int, int] = (1000, 10)  # Plus so many per feature, for the preconditioner
    least_curvature: float = 0.02  # Of the mean, so that no flat direction gets an endless step


@dataclass(frozen=True)
class PenaltySettings:
    """A hinge is smoothed over a width, relative to its distances; its penalty is the inverse."""

    maximum_width: float = 0.5  # Its multipliers share a budget, which already settles them
    widths: tuple[float, float] = (0.02, 0.8)  # Narrower, descent meets kinks; wider, no hinge
    free_share: float = 0.7  # Of the factor's degrees of freedom: about the constraints at kinks
    width_per_spread: float = 6.0  # So that those stay on the curved part as they move
    length_power: float = 0.75  # A long constraint bends the objective more at the same penalty
    lengths: tuple[float, float] = (0.05, 1e6)  # Of the median, as equal points have no length
    per_curvature: float = 8.0  # Against a Frobenius term, an update leaves 1 / (1 + this) of a lag
    gradient_shares: tuple[float, float] = (0.15, 0.8)  # Of the gap: double below, and halve above
    laggards: tuple[int, int] = (15, 50)  # At most, and one in so many: L-BFGS copes with a few
    haste: float = 5.0  # A laggard's raise, which must outrun the fading
    most_haste: float = 200.0  # Before the next raise
    fading: float = 1.3


DESCENT, PENALTY = DescentSettings(), PenaltySettings()
