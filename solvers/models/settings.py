"""The numbers that steer the models and inner solvers. `benchmarks.ablation` measures each one.

Gaps and decreases are relative to the objective, and steps to the constraints' distances.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrustSettings:
    """The proximal weight, the inner accuracy, and the judgement of steps."""

    weight_per_gap: float = 3.0  # The weight biases the multipliers, so it must fall with the gap.
    weight_change: float = 4.0  # It falls so after a good prediction, and rises after a poor one.
    most_weight: float = 1e3  # More would only stop the steps, and spoil the bound.
    surprise: float = 0.4  # A prediction that is out by this share shows missing constraints.
    close: float = 0.1  # A prediction within this share is good, and a decrease under it is poor.
    longest_exact_step: float = 0.1  # After a longer step, the next one's length is unknown.
    bias_per_accuracy: float = 6.0  # In what may be the last round, the weight follows accuracy.
    # A round solves to the first share of the gap, but to no less than the second of the tolerance.
    # The third is the loosest: a first round may gain little, and an error above its gain misleads.
    superlinear_accuracy: tuple[float, float, float] = (0.1, 0.3, 0.015)
    first_order_accuracy: tuple[float, float, float] = (0.06, 0.7, 0.06)
    progress_fall: float = 100.0  # One idle round must not make the next ask for every digit.
    tightening: float = 3.0  # Each round in which only the bound lags divides the accuracy by this.
    rounding_gap: float = 1e-9  # No solver does better, so a stall here counts for several.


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
class InteriorSettings:
    """Where the iteration starts, and when it ends."""

    most_iterations: int = 150  # This is ten times the usual, so no round can use up the solve.
    patience: int = 5  # If they may be spent, so many iterations may pass without a gain.
    gain: float = 0.8  # An error that falls by less is noise.
    jam: float = 0.02  # A step that changes the error by less is jammed against the boundary.
    # With the gap under the first share of the error, the rest is rounding. After a jammed step,
    # the second share applies.
    spent: tuple[float, float] = (1e-3, 0.1)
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


@dataclass(frozen=True)
class ThinningSettings:
    """Far from the optimum, a fraction of the pairs shows the way as well as all do."""

    pairs: float = 2e7  # A thinned scan of so many costs about as much as the rest of a round.
    most_stride: int = 64  # A thinner scan would miss whole outliers.
    most_rounds: int = 20  # Thinned rounds prove nothing, so they must end.
    error: float = 0.01  # A thinned objective errs by about this, so a smaller decrease ends them.


@dataclass(frozen=True)
class BudgetSettings:
    """How many constraints a scan lists, and which."""

    most: int = 400_000  # So many constraints of one term take about 250 MB.
    most_at_first: int = 100_000  # This leaves room to grow.
    pair_overhead: int = 16  # Handling a pair costs a scan as much as this many features do.
    triplet_work: int = 250  # Summing a violated triplet costs it as much as this many do.
    growth: float = 1.5  # The list grows so after each prediction that missing constraints spoil.
    growth_at_ties: float = 3.5  # A bound needs every constraint that ties, and they can be many.
    most_growth: float = 100.0
    comfortable: int = 10_000  # Past this, interior point takes more iterations, out of the cache.
    maximum_share: float = 0.4  # A maximum needs fewer than a hinge: only those that can tie.
    # A maximum lists at most this many, this times size^2 more, and this share of a hinge's number.
    ties: tuple[int, int, float] = (50, 4, 0.05)
    few: int = 2000  # One solve of a whole problem this small costs less than the rounds' set-up.
    near: float = 0.035  # From a start this near, one large solve is cheaper than several small.
    most_warm_growth: float = 3.5  # So a warm start lists up to this many times more.
    # A constraint's chance halves with each such share of a step between it and its kink.
    half_life: float = 0.7
    widest_half_life: float = 0.07  # A wider sample would hold little but satisfied constraints.
    # A step is unlikely to cross a kink that is further than this, plus so many steps.
    reach: tuple[float, float] = (0.2, 3.0)
    # Violated constraints are the fewer, so their chances double so often at first and at most.
    bias: tuple[float, float] = (3.0, 10.0)
    rebalancing: float = 0.6  # The bias adapts at this rate. At 1 it would overshoot.
    # A rejected step adds this share of a scan's number, and at least so many. A few points cause
    # most of its loss.
    crossed: tuple[float, int] = (0.1, 300)
    # A softmax's sample must outnumber the ways in which M can avoid it, which grow with d.
    draws_per_feature: float = 0.4
    draws: tuple[int, int] = (32, 256)  # A point's first draws stay within these limits.


@dataclass(frozen=True)
class ScalingSettings:
    """The small problem's coordinates and units, and what it hands on."""

    # A few active pairs span few axes, so this share of all pairs' scatter joins the gradients.
    even_share: float = 0.3
    # A weak penalty's gradient all but vanishes, so it counts as this share of the objective.
    least_gradient: float = 0.01
    # A constraint between equal points has no size, so each gets this share of the mean.
    least_size: float = 1e-3
    # If a margin is all but hard, a multiplier is about this times its share of the objective.
    hard_multiplier: float = 4.0
    # No multiplier exceeds this times objective / margin. Margins that conflict need more than 2.
    most_multiplier: float = 100.0
    cap_growth: float = 10.0  # That limit rises to this times the last round's multipliers.
    axis_floor: float = 0.3  # Each axis gets this share of M's mean weight, so that it can move.
    least_weight: float = 0.1  # That mean is about 1, and counts as this if M has collapsed.
    least_multiplier: float = 1e-3  # Multipliers under this share of a term's largest are noise.


@dataclass(frozen=True)
class StartSettings:
    """The pilot sample that chooses a cold start, and the trust in a warm one."""

    walk: tuple[float, float] = (3.0, 1.4)  # The search moves by these ratios in turn.
    # Under this share of the M at which half are violated, no constraint would be near its kink.
    least_multiple: float = 0.1
    warm_distance: float = 0.03  # A neighbouring problem's solution lies about this far away.


@dataclass(frozen=True)
class SmoothRowSettings:
    """A smooth loss beside other terms or under ADMM: its curvature, and its prox."""

    settled: float = 0.1  # A round may end once a batch gains under this share of its decrease.
    probe: float = 1e-4  # The curvature is measured by this relative change of the distances.
    slope_share: float = 0.5  # A pair with a slope and no curvature soon meets some.
    even_share: float = 0.05  # A pair with neither may get both, so it has this share of the mean.
    flat: float = 1e-30  # A lesser curvature counts as none, or it may underflow.
    curvature_per_penalty: float = 2.0  # The prox adds the penalty to about as much of the loss's.
    floor: float = 0.01  # No distance falls under this share of itself before ADMM tunes again.
    # The prox ends once its gradient has fallen to this share, or after so many steps. Anderson's
    # method would extrapolate a larger error.
    forcing: float = 0.02
    steps: int = 20


@dataclass(frozen=True)
class SmoothSettings:
    """A round evaluates the true losses once, and then takes L-BFGS steps on their models."""

    first_steps: int = 8  # The first sample and preconditioner are soon out of date.
    growth: int = 3  # Of the steps from round to round, as a new round forgets L-BFGS's memory
    most_steps: int = 200  # The steps of a round grow up to this.
    most_remembered: int = 2**23  # With outliers, L-BFGS keeps this many entries of its steps.
    aim: float = 0.3  # A round aims for this share of the tolerance.
    tightening: float = 0.1  # It aims this much lower each time that the gap then stays open.
    sample_accuracy: float = 2e-3  # An uncorrected sample cannot narrow the gap by more.
    value_errors: tuple[float, float] = (1e-5, 1e-13)  # Rough and exact values err by so much.
    near: float = 0.6  # After a smaller relative decrease, correcting the sample saves a round.
    contraction: float = 2e-3  # A corrected sample leaves about this share of the gap.
    most_pairs: int = 2**24  # Draws stop doubling here, at about 1 GB.
    # A factor cannot regain a lost rank, so this times the gap of the cold start is mixed in.
    cold_share: float = 1e-3
    cheap_scan: float = 5e7  # With fewer pairs times features, float32 saves less than it costs.
    single_work: float = 1e7  # float32 pays once an evaluation has this many multiplications.


SMOOTH = SmoothSettings()
TRUST, THINNING, BUDGET = TrustSettings(), ThinningSettings(), BudgetSettings()
SCALING, START, SMOOTH_ROWS = ScalingSettings(), StartSettings(), SmoothRowSettings()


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
    # The penalties double if the gradient causes less of the gap than this, and halve if more.
    gradient_shares: tuple[float, float] = (0.15, 0.8)
    boosted: tuple[int, int] = (15, 50)  # L-BFGS copes with only so many boosts, and one in 50.
    boost: float = 5.0  # Each cycle multiplies the slowest constraints' penalties by this.
    decay: float = 1.3  # It divides every boost by this, so only those that stay slow gain.
    most_boost: float = 200.0


DESCENT, PENALTY = DescentSettings(), PenaltySettings()
