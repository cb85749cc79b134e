"""The builders on pairs, triplets and quadruplets, beside models typed from the papers."""

import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import marginratio as mr
from marginratio.problems import itml, lsml, mmc, soft_pairs, soft_triplets
from tests.samples import blobs, bundled, drawn_tuples, random_psd

BUILDERS = [itml, mmc, lsml, soft_pairs, soft_triplets]
PENALISED = [itml, lsml, soft_pairs, soft_triplets]


def arguments(builder, pairs, similar, triplets, quadruplets):
    return {lsml: (quadruplets,), soft_triplets: (triplets,)}.get(builder, (pairs, similar))


class Paper:
    """The five problems in cvxpy, with nothing from the package. Each returns its optimum."""

    def __init__(self, X, diagonal):
        self.X, p = X, X.shape[1]
        self.M = cp.diag(cp.Variable(p, nonneg=True)) if diagonal else cp.Variable((p, p), PSD=True)

    def rho(self, pairs):
        differences = self.X[pairs[:, 0]] - self.X[pairs[:, 1]]
        return cp.sum(cp.multiply(differences @ self.M, differences), axis=1)

    def divergence(self, prior):
        volume = cp.log_det(self.M) - np.linalg.slogdet(prior)[1]
        return cp.trace(np.linalg.inv(prior) @ self.M) - volume - len(prior)

    def least(self, cost, *constraints):
        model = cp.Problem(cp.Minimize(cost), list(constraints))
        model.solve("CLARABEL", max_step_fraction=0.9)
        assert model.status == "optimal"
        return model.value

    def itml(self, pairs, similar, *, bounds, gamma, prior):
        slack, start, near = cp.Variable(len(pairs)), np.where(similar > 0, *bounds), similar > 0
        ratios = cp.multiply(slack, 1 / start)
        return self.least(
            self.divergence(prior) + gamma * cp.sum(ratios - cp.log(ratios) - 1),
            self.rho(pairs[near]) <= slack[near],
            self.rho(pairs[~near]) >= slack[~near],
        )

    def mmc(self, pairs, similar):
        near, far = pairs[similar > 0], pairs[similar < 0]
        pull = self.least(cp.sum(self.rho(near)), cp.sum(cp.sqrt(self.rho(far))) >= len(far))
        # At s times that matrix our objective is s pull / len(near) + 1 / s.
        return 2 * np.sqrt(pull / len(near))

    def lsml(self, quadruplets, *, weights, prior):
        # With r the residual's square, sqrt(near) <= sqrt(r) + sqrt(far).
        near, far = self.rho(quadruplets[:, :2]), self.rho(quadruplets[:, 2:])
        r, root = cp.Variable(len(quadruplets)), cp.Variable(len(quadruplets))
        return self.least(
            self.divergence(prior) + weights @ r,
            near <= r + far + 2 * root,
            cp.SOC(r + far, cp.vstack([2 * root, r - far])),
        )

    def soft_pairs(self, pairs, similar, *, lam, prior, beta, threshold, weights):
        losses = cp.logistic(cp.multiply(similar, self.rho(pairs) - threshold))
        return self.least(lam * self.divergence(beta * prior) + weights @ losses)

    def soft_triplets(self, triplets, *, lam, prior, beta, weights):
        losses = cp.logistic(self.rho(triplets[:, :2]) - self.rho(triplets[:, ::2]))
        return self.least(lam * self.divergence(beta * prior) + weights @ losses)


def options(builder, p, count):
    prior = {"prior": random_psd(p) + np.eye(p) / 2}
    weights = np.random.default_rng(0).uniform(0.5, 2, count * (1 + (builder is soft_pairs)))
    return {
        itml: prior | {"gamma": 0.7},
        mmc: {},
        lsml: prior | {"weights": weights},
    }.get(builder, prior | {"weights": weights, "lam": 0.5})


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("name", ["iris", "wine"])
@pytest.mark.parametrize("builder", BUILDERS)
def test_the_optimum_is_that_of_the_papers_form(builder, name, diagonal):
    X, y = bundled(name)
    given = arguments(builder, *drawn_tuples(y, 80))
    problem = builder(X, *given, **options(builder, X.shape[1], 80), diagonal=diagonal)
    optimum = getattr(Paper(X, diagonal), builder.__name__)(*given, **problem.parameters)
    result = mr.solve(problem, tol=5e-7)
    assert optimum > 0.1
    assert (result.lower_bound, result.objective) == pytest.approx((optimum, optimum), rel=1e-6)
    assert mr.certify(problem, result.metric, result.dual).gap < 1e-6


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("builder", BUILDERS)
def test_the_cvxpy_backend_and_a_pickle_agree(builder, diagonal):
    X, y = blobs(separation=0.7)
    given = arguments(builder, *drawn_tuples(y, 30))
    problem = builder(X, *given, **options(builder, 3, 30), diagonal=diagonal)
    native = mr.solve(pickle.loads(pickle.dumps(problem)), tol=1e-6)
    assert mr.solve(problem, "clarabel").objective == pytest.approx(native.objective, rel=1e-4)


def test_values_by_hand():
    X, M, phi = [[0], [1], [3]], [[2.0]], lambda r: r - np.log(r) - 1
    pairs, similar = [[0, 1], [0, 2], [1, 2]], [1, -1, -1]  # rho is 2, 18 and 8
    softplus = lambda *residuals: np.log1p(np.exp(residuals)).sum()  # noqa: E731
    for problem, expected in [
        (itml(X, pairs, similar, bounds=(1, 16), gamma=3), phi(2) + 3 * (phi(2) + phi(1 / 2))),
        (mmc(X, pairs, similar), 2 + 1 / 12.5),
        (lsml(X, [[0, 2, 0, 1], [0, 1, 1, 2]], weights=[3, 5]), phi(2) + 3 * 8),
        (soft_pairs(X, pairs, similar, beta=2, threshold=5), softplus(-3, -13, -3)),
        (soft_triplets(X, [[1, 2, 0]], beta=1, lam=4), 4 * phi(2) + softplus(6)),
    ]:
        assert problem.objective(M) == pytest.approx(expected, rel=1e-12)


def test_the_default_bounds_are_percentiles_of_the_priors_squared_distances():
    X, prior = blobs()[0], random_psd(3) + np.eye(3)
    expected = np.percentile(pdist(X, "mahalanobis", VI=prior) ** 2, [5, 95])
    assert itml(X, [[0, 1]], [1], prior=prior).parameters["bounds"] == pytest.approx(expected)
    repeated = np.repeat([[0.0], [1.0], [3.0]], 5, axis=0)
    assert itml(repeated, [[0, 5]], [1]).parameters["bounds"] == pytest.approx((1.3, 8.5))


def test_beta_and_the_threshold_are_a_logistic_regression():
    X, y = bundled("wine")
    (pairs, similar, triplets, _), weights = drawn_tuples(y, 100), np.linspace(0, 2, 200)
    rho = lambda table: np.square(X[table[:, 0]] - X[table[:, 1]]).sum(axis=1)  # noqa: E731
    fitted = LogisticRegression(C=1e12, tol=1e-10).fit(rho(pairs)[:, None], similar, weights)
    found = soft_pairs(X, pairs, similar, weights=weights).parameters
    expected = -fitted.coef_.item(), fitted.intercept_.item()
    assert (found["beta"], found["threshold"]) == pytest.approx(expected, rel=1e-5)

    excess = rho(triplets[:, :2]) - rho(triplets[:, ::2])
    beta = soft_triplets(X, triplets).parameters["beta"]
    assert excess @ expit(beta * excess) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(("order", "multiple"), [(1, 1000), (-1, 1)], ids=["separable", "reversed"])
def test_beta_stays_within_its_limits(order, multiple):
    X = np.array([[0.0], [1.0], [30.0]])
    for problem in (
        soft_pairs(X, [[0, 1], [0, 2]], [order, -order]),
        soft_triplets(X, [[0, *[1, 2][::order]]]),
    ):
        assert problem.parameters["beta"] * np.mean(pdist(X) ** 2) == pytest.approx(multiple)
        assert mr.solve(problem).status == "optimal"


@pytest.mark.parametrize("builder", [itml, mmc, soft_pairs, soft_triplets])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_the_overall_scale_does_not_matter(builder, scale):
    X, y = blobs()
    given = arguments(builder, *drawn_tuples(y, 40))
    plain, scaled = (mr.solve(builder(each, *given), tol=1e-7) for each in (X, scale * (X + 100)))
    assert scaled.objective == pytest.approx(plain.objective, rel=1e-6)


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("builder", BUILDERS)
def test_repeats_contradictions_and_identical_points(builder, diagonal):
    X, y = blobs()
    pairs, similar, triplets, quadruplets = drawn_tuples(y, 20)
    X = np.vstack([X, X[0]])  # Point 30 is point 0.
    given = arguments(
        builder,
        np.vstack([pairs, pairs, pairs[:5], [[0, 30], [0, 30], [4, 4], [4, 4]]]),
        np.concatenate([similar, similar, -similar[:5], [1, -1, 1, -1]]),
        np.vstack([triplets, triplets[:5, [0, 2, 1]], [[0, 1, 30], [0, 30, 1], [2, 3, 3]]]),
        np.vstack([quadruplets, quadruplets[:5, ::-1], [[1, 2, 0, 30], [0, 30, 4, 4]]]),
    )
    if builder is itml:
        with pytest.warns(mr.DataWarning, match="Dropped 2 dissimilar pair.* first is pair 86"):
            problem = builder(X, *given, diagonal=diagonal)
        given = [np.delete(each, [86, 88], axis=0) for each in given]
    else:
        problem = builder(X, *given, diagonal=diagonal)
    optimum = getattr(Paper(X, diagonal), builder.__name__)(*given, **problem.parameters)
    assert mr.solve(problem, tol=1e-6).objective == pytest.approx(optimum, rel=1e-4)


@pytest.mark.parametrize("n", [12, 60])
@pytest.mark.parametrize("builder", PENALISED)
def test_with_fewer_tuples_than_features_the_rest_of_the_prior_stays(builder, n):
    X, y = blobs(n, 20, 2, separation=0.0)
    tuples = drawn_tuples(y, 3, seed=2)  # The prior breaks some of these.
    problem = builder(X, *arguments(builder, *tuples))
    result, used = mr.solve(problem, tol=1e-8), X[np.unique(tuples[3])]
    unused = np.linalg.svd(used - used[0])[2][-1]
    beta = problem.parameters.get("beta", 1.0)
    np.testing.assert_allclose(result.metric @ unused, beta * unused, atol=1e-3 * beta)


def test_a_prior_that_breaks_nothing_is_optimal():
    X = [[0, 0], [1, 0], [0, 5]]
    for problem in (itml(X, [[0, 1], [0, 2]], [1, 0], bounds=(2, 9)), lsml(X, [[0, 1, 0, 2]])):
        np.testing.assert_allclose(mr.solve(problem).metric, np.eye(2), atol=1e-9)


def test_mmc_says_when_it_has_no_optimum():
    X, y = blobs(40, 10)
    with pytest.raises(ValueError, match=r"no optimum.*a combination.* 5 similar pair"):
        mmc(X, *drawn_tuples(y, 5)[:2])
    assert mr.solve(mmc(X, *drawn_tuples(y, 5)[:2], diagonal=True)).status == "optimal"
    pairs, similar, *_ = drawn_tuples(y, 60)
    with pytest.raises(ValueError, match=r"no optimum.*feature 10 parts"):
        mmc(np.column_stack([X, y]), pairs, similar, diagonal=True)
    with pytest.raises(ValueError, match=r"no optimum.*a combination"):
        mmc(np.column_stack([X, X[:, 0] + y]), pairs, similar)
    with pytest.raises(ValueError, match="identical points, so MMC has no optimum"):
        mmc(X, [[0, 1], [2, 2]], [1, -1])


def test_mmc_forms_no_square_matrix_to_find_that_wide_data_has_no_optimum():
    X, y = blobs(20, 3000)
    given = drawn_tuples(y, 10)[:2]
    mmc(X[:, :2], *given)  # Compiling allocates too.
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="no optimum"):
            mmc(X, *given)
        assert tracemalloc.get_traced_memory()[1] < 8 * 3000**2 / 10
    finally:
        tracemalloc.stop()


def test_mmc_names_a_fill_value_and_does_not_deny_its_optimum():
    X, y = blobs(45)
    X[y == 2, 0] = 1e20
    with pytest.raises(ValueError, match=r"column 0 of X spans 1e\+20.*fill value"):
        mmc(X, *drawn_tuples(y, 40)[:2])


@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize("halvings", [14, 22])
def test_itml_certifies_a_dissimilar_pair_that_all_but_coincides(halvings, diagonal):
    X, y = blobs(45)
    pairs, similar, *_ = drawn_tuples(y, 40)
    pairs, similar = np.vstack([pairs, [0, 45]]), np.append(similar, -1)

    def problem(step):
        return itml(np.vstack([X, X[0] + step]), pairs, similar, bounds=(1, 20), diagonal=diagonal)

    # That pair costs -log(rho), and a tiny multiple of rho. So each halving adds log(4).
    optimum = mr.solve(problem(2.0**-7), tol=1e-8).objective + halvings * np.log(4)
    close = problem(2.0 ** -(7 + halvings))
    result = mr.solve(close, tol=1e-5)
    assert result.status == "optimal" and result.lower_bound <= optimum
    assert result.objective == pytest.approx(optimum, rel=1e-5)
    assert mr.certify(close, result.metric, result.dual).gap <= 1e-5


def test_mmc_ignores_units_and_columns_that_add_nothing():
    X, y = blobs(40, 4)
    given = drawn_tuples(y, 60)[:2]
    padded = np.column_stack([X * [1e-6, 1, 1e6, 3], np.ones(40), X[:, 1] - X[:, 3] + 50])
    plain, other = (mr.solve(mmc(each, *given), tol=1e-6) for each in (X, padded))
    assert other.objective == pytest.approx(plain.objective, rel=1e-6)


@pytest.mark.parametrize(
    ("builder", "given", "keywords", "message"),
    [
        (itml, ([[0, 30]], [1]), {}, "pairs has the index 30, which is out of range"),
        (lsml, ([[0, 1, 2, -1]],), {}, "quadruplets has the index -1"),
        (soft_triplets, ([[0, 1]],), {}, r"triplets must have shape \(m, 3\)"),
        (mmc, ([[0, 1], [1, 2]], [1, 2]), {}, r"similar must be boolean.*\[1.0, 2.0\]"),
        (mmc, ([[0, 1], [1, 2]], [1, 1]), {}, "both similar and dissimilar.* all 2 are similar"),
        (soft_pairs, ([[0, 1], [1, 2]], [1, 0]), {"weights": [0, 1]}, "all 1 are dissimilar"),
        (soft_pairs, ([[0, 1]], [1]), {"threshold": np.nan}, "threshold contains NaN"),
        (itml, ([[0, 1]], [1]), {"bounds": (0, 1)}, "bounds must be two positive numbers"),
        (itml, ([[0, 1]], [1]), {"gamma": np.inf}, "gamma must be positive and finite"),
        (itml, ([[1, 1]], [0]), {}, "Every pair is a dissimilar pair of identical points"),
        (lsml, ([[0, 1, 2, 3]],), {"weights": [0]}, "weights holds only zeros"),
        (lsml, ([[0, 1, 2, 3]],), {"prior": np.ones((3, 3))}, "prior must be positive definite"),
    ],
)
def test_bad_input(builder, given, keywords, message):
    with pytest.raises(ValueError, match=message):
        builder(blobs()[0], *given, **keywords)


@pytest.mark.parametrize("similar", [True, False])
def test_one_kind_of_pair_is_enough_once_the_scale_is_set(similar):
    X, pairs = blobs()[0], np.arange(20).reshape(10, 2)
    for problem in (itml(X, pairs, similar), soft_pairs(X, pairs, similar, threshold=1, beta=1)):
        assert (np.trace(mr.solve(problem).metric) < 3) == similar
