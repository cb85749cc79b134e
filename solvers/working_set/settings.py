"""The numbers that steer the loop. `benchmarks.ablation` measures what each of them is worth.

Gaps and decreases are relative to the objective, and steps to the constraints' distances.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrustSettings:
    """The proximal weight, the inner accuracy, and the judgement of steps."""

    weight_per_gap: float = 3.0  # The weight biases the multipliers, so it must fall with the gap
    weight_change: float = 4.0  # Down after a step that was foreseen, and up after a poor one
    bold_change: float = 12.0  # Down after a close forecast, if the solver needs no damping
    most_weight: float = 1e3  # More would only stop the steps, and spoil the bound
    surprise: float = 0.4  # A forecast that is out by this share shows that constraints are missing
    close: float = 0.1  # Forecasts within this share are close, and gains under it are poor
    halvings: int = 4  # Of a step that went uphill; each costs a scan
    longest_exact_step: float = 0.1  # After a longer one, the next cannot be foreseen
    bias_per_accuracy: float = 6.0  # In what may be the last round, the weight goes by its accuracy
    # The share of the gap to solve to, and the least share of the tolerance: the rest is for bias.
    superlinear_accuracy: tuple[float, float] = (0.01, 0.3)
    first_order_accuracy: tuple[float, float] = (0.06, 0.7)
    progress_fall: float = 100.0  # One idle round must not make the next ask for every digit
    rigour_change: float = 3.0  # The accuracy tightens so, while only the bound is lacking
    stall: float = 0.9  # A round has stalled if it leaves more than this share of the gap
    struggle: int = 3  # Stalled rounds before the loop tries harder; fewer happen by chance
    patience: int = 16  # Stalled rounds before it gives up
    rounding_gap: float = 1e-9  # No solver does better, so here a stall counts as a struggle


@dataclass(frozen=True)
class ThinningSettings:
    """Far from the optimum, a fraction of the pairs shows the way as well as all do."""

    pairs: float = 2e7  # In a thinned scan, which then costs about as much as the rest of a round
    most_stride: int = 64  # A thinner scan would miss whole outliers
    most_rounds: int = 20  # They prove nothing, so they must end
    error: float = 0.01  # What unseen constraints may be worth: the least gain, and the next step
    weight: float = 0.1  # The least proximal weight, once those constraints are seen


@dataclass(frozen=True)
class BudgetSettings:
    """How many constraints a scan lists, and which."""

    most: int = 400_000  # Of one term: about 250 MB
    most_at_first: int = 100_000  # Which leaves room to grow
    growth: float = 1.5  # For each round that missing constraints spoil
    most_growth: float = 100.0
    comfortable: int = 10_000  # Past this, interior point iterates longer, out of the cache
    maximum_share: float = 0.4  # Of a hinge's number, as a maximum needs only its ties
    ties: tuple[int, int, float] = (50, 4, 0.05)  # Plus by size^2 and by that number: few can tie
    whole: float = 2.0  # A term within this multiple of its number is listed whole, to miss nothing
    few: int = 2000  # One solve of a whole problem this small costs less than the rounds' set-up
    near: float = 0.035  # From within this distance, one large solve is cheaper than several small
    most_head_start: float = 3.5
    half_life: float = 0.7  # Of a step: a sample should be dense over the constraints it crosses
    widest_half_life: float = 0.07  # Satisfied constraints would crowd all else out of a wider one
    reach: tuple[float, float] = (0.2, 3.0)  # Plus so many steps: farther constraints do not cross
    # Likewise under a maximum, where thousands that cannot reach it slow interior point down
    maximum_reach: tuple[float, float] = (0.002, 10.0)
    favour: tuple[float, float] = (3.0, 10.0)  # Half-lives' lead for the violated: first, and most
    # A softmax's sample must outnumber the ways in which M can avoid it, which grow with d.
    draws_per_feature: float = 0.4
    draws: tuple[int, int] = (32, 256)  # The fewest and the most for each point, at first
    rebalancing: float = 0.6  # Under 1, or the favour would overshoot


@dataclass(frozen=True)
class ScalingSettings:
    """The small problem's coordinates and units, and what it hands on."""

    even_share: float = 0.3  # Of the even pull among the forces: a few pairs pull along few axes
    least_force: float = 0.01  # Of the objective, as a weak penalty's forces all but vanish
    least_size: float = 1e-3  # Of the mean, as a constraint between equal points has no size
    hard_multiplier: float = 4.0  # Of its even share of the objective, if a margin is all but hard
    most_multiplier: float = 100.0  # Of objective / margin; margins that conflict need more than 2
    cap_growth: float = 10.0  # Of the last multipliers, which lifts that limit where it binds
    axis_floor: float = 0.3  # Of M's mean weight, so that an axis without any can still move
    least_weight: float = 0.1  # Of that mean, which is about 1 unless M has collapsed
    least_multiplier: float = 1e-3  # Of a term's largest; lesser ones are the solver's noise


@dataclass(frozen=True)
class StartSettings:
    """The pilot sample that chooses a cold start, and the trust in a warm one."""

    constraints_per_pilot: int = 400  # The pilot then costs less than a scan
    pilots: tuple[int, int] = (600, 60_000)  # Enough to hold violated ones, and then no more
    draws: int = 16  # Of a softmax's impostors for each point, which is enough to find its scale
    slack_worth: float = 4.0  # A point's slack stands for its worst constraint, worth a few
    walk: tuple[float, float] = (3.0, 1.4)  # Factors of the search; the first round does the rest
    least_multiple: float = 0.1  # Of the turning point, or no constraint would be near its kink
    warm_distance: float = 0.03  # About how far a neighbouring problem's solution lies


@dataclass(frozen=True)
class SmoothRowSettings:
    """A smooth loss beside other terms or under ADMM: its curvature, and its prox."""

    settled: float = 0.1  # A round may end once a look gains under this share of its decrease,
    long_step: float = 1.0  # if that decrease is this many times its accuracy.
    probe: float = 1e-4  # The relative change of the distances that measures the curvature
    shortest: float = 1e-3  # Of the mean distance, as equal points have none to be relative to
    slope_share: float = 0.5  # A pair with a slope and no curvature soon meets some.
    even_share: float = 0.05  # Of the mean, as a pair with neither may get both
    curvature_per_penalty: float = 2.0  # The prox adds the penalty to about as much of the loss's.
    floor: float = 0.01  # Of each distance. No distance falls further before ADMM tunes again.
    forcing: float = 0.02  # The prox ends once its gradient has fallen to this share,
    steps: int = 20  # or after so many steps. Anderson's method would extrapolate a larger error.


TRUST, THINNING, BUDGET = TrustSettings(), ThinningSettings(), BudgetSettings()
SCALING, START, SMOOTH_ROWS = ScalingSettings(), StartSettings(), SmoothRowSettings()
