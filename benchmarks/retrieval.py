"""`RetrievalAdapter`'s time, memory and nDCG@10, beside a query map that Adam trains.

Times are CPU seconds on one thread, in units as in `benchmarks.scale`, and include the builder.
It exits with 1 if a line misses its target.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from marginratio.estimators import RetrievalAdapter
from marginratio.problems.rows.matches import Matches
from marginratio.ranking import NDCG, ranking_scores

from .common import cpu_timed
from .soft import Line, in_own_process, run_parts, unit_seconds, usage

Task = tuple[np.ndarray, np.ndarray, np.ndarray]  # Queries, documents and matches

# The units and the nDCG@10 of each side
TARGETS = {
    "toole": {"queries": (2, 86.3), "both": (2.5, 84.6)},
    "nl2bash": {"queries": (8, 69.3), "both": (16, 70.0)},
    "cranfield": {"queries": (2, 40.3), "both": (2, 40.5)},
}
# The set, the share of its documents whose matches are used, how many of those, and the nDCG@10
# that side="queries" must reach. side="both" must reach that of the untouched vectors.
FEW_MATCHES = (
    ("toole", 1.0, None, 86.6),
    ("toole", 0.1, None, 70.3),
    ("toole", 0.5, 1000, 76.4),
    ("toole", 0.9, 1000, 80.0),
    ("toole", 1.0, 50, 72.1),
    ("nl2bash", 1.0, 2000, 66.0),
    ("nl2bash_e5", 1.0, 20, 59.8),
    ("nl2bash_e5", 1.0, 100, 62.0),
    ("nl2bash_e5", 1.0, None, 75.3),
    ("cranfield", 1.0, None, 41.1),
)
ADAM_RATES, ADAM_EPOCHS, ADAM_BATCH = (3e-4, 1e-3, 3e-3), 10, 256
TOLERANCES = (0.5, 1e-1, 1e-2, 1e-4)
ADAM_SCALE = 20.0  # Of the cosines, as is usual for this loss


def tasks(folder: Path, name: str) -> tuple[Task, Task]:
    arrays = np.load(folder / f"{name}.npz")
    documents = arrays["documents"].astype(np.float32)
    training, test = (
        (arrays[f"queries{part}"].astype(np.float32), documents, arrays[f"matches{part}"])
        for part in ("", "_test")
    )
    return training, test


def shuffled(task: Task) -> Task:
    """Return the task with its queries and its documents in another order."""
    queries, documents, matches = task
    first, second = (np.random.default_rng(0).permutation(len(each)) for each in task[:2])
    moved = np.argsort(first)[matches[:, 0]], np.argsort(second)[matches[:, 1]]
    return queries[first], documents[second], np.column_stack(moved)


def synthetic(queries: int, documents: int, features: int = 384) -> Task:
    """Return unit vectors in topics of 100 documents. A query is a distorted, noisy document."""
    rng = np.random.default_rng(0)

    def normal(count: int) -> np.ndarray:
        return rng.standard_normal((count, features), np.float32) / np.float32(features**0.5)

    D = normal(documents)
    D += normal(documents // 100)[np.arange(documents) % (documents // 100)]
    D /= np.sqrt(np.einsum("if,if->i", D, D))[:, None]
    own = rng.integers(documents, size=queries)
    Q = D[own] + D[own] @ normal(features) + 4 * normal(queries)
    return (
        Q / np.linalg.norm(Q, axis=1, keepdims=True),
        D,
        np.column_stack([np.arange(queries), own]),
    )


def ndcg(query_map: np.ndarray, document_map: np.ndarray, task: Task) -> float:
    queries, documents, pairs = task
    matches = Matches.checked(pairs, None, len(queries), len(documents))
    return (
        100
        * ranking_scores(queries @ query_map.T, documents @ document_map.T, matches)[NDCG].mean()
    )


def adam_map(task: Task, rate: float) -> np.ndarray:
    """Train a (p, p) query map from the identity, with the batch's other documents as negatives."""
    queries, documents, matches = task
    relevant = csr_array((np.ones(len(matches)), matches.T), (len(queries), len(documents)))
    W, rng, step = np.eye(queries.shape[1], dtype=np.float32), np.random.default_rng(0), 0
    mean, square = np.zeros((2, *W.shape), np.float32)
    for _ in range(ADAM_EPOCHS):
        order = rng.permutation(matches)
        for asked, found in (
            order[top : top + ADAM_BATCH].T for top in range(0, len(order), ADAM_BATCH)
        ):
            Q, D, own = queries[asked], documents[found], np.eye(len(asked), dtype=bool)
            lengths = np.linalg.norm(Z := Q @ W.T, axis=1, keepdims=True)
            Z /= lengths
            scores = ADAM_SCALE * (Z @ D.T)
            scores[(relevant[asked][:, found].toarray() > 0) & ~own] = -np.inf  # No false negatives
            slopes = (softmax(scores, axis=1) - own) @ D * (ADAM_SCALE / len(Q))
            gradient = ((slopes - Z * (slopes * Z).sum(axis=1, keepdims=True)) / lengths).T @ Q
            step += 1
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            W -= rate / (1 - 0.9**step) * mean / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return W


def _load_kernels() -> None:
    for side in ("queries", "both"):
        RetrievalAdapter(side).fit(*synthetic(900, 1000, 128))


def sets(folder: Path) -> Iterator[Line]:
    _load_kernels()
    for name, sides in TARGETS.items():
        (training, test), unit = tasks(folder, name), unit_seconds(folder)
        same = np.eye(training[0].shape[1])
        yield f"{name}, untouched", f"{ndcg(same, same, test):.1f}", "", True
        for side, (units, target) in sides.items():
            for label, task in (("", training), (", shuffled", shuffled(training))):
                seconds, model = cpu_timed(
                    lambda side=side, task=task: RetrievalAdapter(side).fit(*task)
                )
                score = ndcg(model.query_map_, model.document_map_, test)
                figure = f"{score:.1f} in {seconds:.1f} s, {seconds / unit:.1f} units"
                figure += f", gap {model.result_.gap:.0e}"
                met = (
                    score >= target
                    and seconds <= units * unit
                    and model.result_.status == "optimal"
                )
                yield f"{name}, {side}{label}", figure, f"{target}, {units} units", met
        cut = ndcg(model.query_map_[:96], model.document_map_[:96], test)
        yield f"{name}, both, 96 components", f"{cut:.1f}", f"{score - 2:.1f}", cut >= score - 2


def adam(folder: Path) -> Iterator[Line]:
    """Time Adam at each rate, and then the loosest `tol` at which we reach its best nDCG@10."""
    _load_kernels()
    for name in TARGETS:
        training, test = tasks(folder, name)
        same, runs = np.eye(training[0].shape[1]), []
        for rate in ADAM_RATES:
            seconds, W = cpu_timed(partial(adam_map, training, rate))
            runs.append((score := ndcg(W, same, test), seconds))
            yield f"{name}, Adam at {rate:g}", f"{score:.1f} in {seconds:.1f} s", "", True
        best, its_seconds = max(runs)
        for tol in TOLERANCES:
            seconds, model = cpu_timed(partial(RetrievalAdapter(tol=tol).fit, *training))
            if (score := ndcg(model.query_map_, same, test)) >= best:
                break
        verdict = f"{seconds / its_seconds:.1f} times its time" if score >= best else "not reached"
        figure = f"{score:.1f} in {seconds:.1f} s at tol {tol:g}: {verdict}"
        yield f"{name}, to Adam's best", figure, f"{best:.1f} in {its_seconds:.1f} s", True


def few_matches(folder: Path) -> Iterator[Line]:
    for name, share, count, target in FEW_MATCHES:
        (queries, documents, matches), test = tasks(folder, name)
        matches = matches[matches[:, 1] < int(share * len(documents))][:count]
        same = np.eye(queries.shape[1])
        untouched = ndcg(same, same, test)
        for side, least in (("queries", target), ("both", untouched)):
            model = RetrievalAdapter(side).fit(queries, documents, matches)
            score = ndcg(model.query_map_, model.document_map_, test)
            label = f"{name}, {len(matches):,} matches in {share:.0%} of the documents, {side}"
            met = score >= least and model.result_.status == "optimal"
            yield label, f"{score:.2f}, from {untouched:.2f}", f"{least:.1f}", met


def auto(folder: Path) -> Iterator[Line]:
    for name in TARGETS:
        training, test = tasks(folder, name)
        seconds, model = cpu_timed(lambda task=training: RetrievalAdapter(lam="auto").fit(*task))
        figure = f"{100 * model.score(*test):.1f} at lam {model.lam_:g}, in {seconds:.1f} s"
        yield f"{name}, queries, auto", figure, "", True


def _fit_synthetic(
    side: str, shape: tuple[int, int], n_jobs: int
) -> tuple[str, float, float, float]:
    _load_kernels()
    model, (queries, documents, matches) = RetrievalAdapter(side, n_jobs=n_jobs), synthetic(*shape)
    # Every document is named at grade 0, so that all of them compete.
    named = np.vstack([matches, np.arange(len(documents))[:, None] * [0, 1]])
    grades = np.repeat([1.0, 0.0], [len(matches), len(documents)])
    used = usage(lambda: model.fit(queries, documents, named, grades))
    return model.result_.status, *used


def large(folder: Path, side: str = "queries") -> Iterator[Line]:
    unit, times = unit_seconds(folder), []
    for shape in ((2500, 50_000), (5000, 200_000)):
        status, seconds, _, megabytes = in_own_process(_fit_synthetic, side, shape, 1)
        times.append(seconds)
        figure = f"{seconds:.0f} s, {seconds / unit:.0f} units, {megabytes:.0f} MB, {status}"
        met = seconds <= 100 * unit and megabytes <= 3000 and status == "optimal"
        yield f"{shape[0]:,} x {shape[1]:,}, {side}", figure, "100 units, 3000 MB", met
    ratio = times[1] / times[0]
    yield f"8 times the pairs, {side}", f"{ratio:.1f} times the time", "8", ratio <= 8


def corpus(folder: Path) -> Iterator[Line]:
    """Fit on a large corpus, of which the matches name few documents."""
    _load_kernels()
    task, unit = synthetic(5000, 200_000), unit_seconds(folder)
    seconds, model = cpu_timed(partial(RetrievalAdapter().fit, *task))
    met = seconds <= 6 * unit and model.result_.status == "optimal"
    yield "5,000 matches in 200,000", f"{seconds:.1f} s, {seconds / unit:.1f} units", "6 units", met


def large_both(folder: Path) -> Iterator[Line]:
    return large(folder, "both")


def threads(folder: Path) -> Iterator[Line]:
    one, two = (in_own_process(_fit_synthetic, "queries", (5000, 50_000), n)[2] for n in (1, 2))
    figure = f"{one / two:.2f} times ({one:.1f} and {two:.1f} s on the clock)"
    yield "5,000 x 50,000 on two threads", figure, "1.6", one >= 1.6 * two


if __name__ == "__main__":
    sys.exit(
        run_parts(__doc__, (sets, adam, few_matches, auto, corpus, large, large_both, threads))
    )
