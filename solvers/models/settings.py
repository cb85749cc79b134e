"""The numbers that steer the loop. `benchmarks.ablation` measures what each of them is worth.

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
