"""The folds' outcomes as JSON fields, as a table and as a picture."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...solvers.result import Status

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BASELINE = "euclidean"
Fields = dict[str, Any]


class Outcome(NamedTuple):
    """One method on one split. A baseline has no solve, and so no gap or status."""

    scores: dict[str, float]
    seconds: float | None = None
    gap: float | None = None
    status: Status | None = None


def summarise(outcomes: list[Outcome], baseline: list[Outcome]) -> Fields:
    """Return a method's row. Its gain is paired with the baseline's score fold by fold."""
    fields: Fields = {}
    for name in outcomes[0].scores:
        ours, theirs = (np.array([o.scores[name] for o in each]) for each in (outcomes, baseline))
        fields[name] = {
            "mean": ours.mean(),
            "std": _spread(ours),
            "gain": (ours - theirs).mean(),
            "gain_std": _spread(ours - theirs),
            "folds": ours.tolist(),
        }
    if outcomes[0].status is not None:
        worst = max(outcomes, key=lambda outcome: outcome.gap or 0.0)
        seconds = np.mean([outcome.seconds or 0.0 for outcome in outcomes])
        fields |= {"seconds": seconds, "gap": worst.gap, "status": worst.status}
    return fields


def as_table(rows: dict[str, Fields], titles: dict[str, str]) -> str:
    """Return the rows in percent, with `titles` over the scores."""
    heads = [text for title in titles.values() for text in (title, "gain")]
    lines = [["method", *heads, "seconds", "gap", "status"]]
    notes = []
    for method, row in rows.items():
        cells = [method]
        for score in (row.get(name, {}) for name in titles):
            cells.append(_percent(score["mean"], score["std"], "") if score else "")
            has_gain = score and method != BASELINE
            cells.append(_percent(score["gain"], score["gain_std"], "+") if has_gain else "")
        cells += [f"{row['seconds']:.2f}", f"{row['gap']:.1e}"] if "gap" in row else ["", ""]
        lines.append([*cells, row.get("status", "")])
        if "message" in row:
            notes.append(f"{method}: {row['message']}")
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = ["<", *">" * (len(widths) - 2), "<"]
    texts = (
        "  ".join(f"{cell:{side}{n}}" for cell, side, n in zip(line, sides, widths, strict=True))
        for line in lines
    )
    return "\n".join([*map(str.rstrip, texts), *notes])


def draw(rows: dict[str, Fields], titles: dict[str, str], figure: "Figure") -> None:
    """Draw each score's mean and folds, against a line at Euclidean distance's."""
    scored = {method: row for method, row in rows.items() if "message" not in row}
    figure.set_size_inches(4.5 * len(titles), 1.3 + 0.45 * len(scored))
    axes = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        ax.axvline(100 * scored[BASELINE][name]["mean"], color="0.6", linewidth=1)
        for place, row in enumerate(scored.values()):
            folds, colour = 100 * np.array(row[name]["folds"]), "C0" if "gap" in row else "0.3"
            ax.plot(folds, np.full(len(folds), place), "|", color=colour, markersize=9, alpha=0.6)
            ax.plot(folds.mean(), place, "o", color=colour)
        ax.set_xlabel(f"held-out {title} (%)")
        ax.grid(alpha=0.3)
    axes[0].set_yticks(range(len(scored)), scored)
    axes[0].set_ylim(len(scored) - 0.5, -0.5)


def _spread(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None


def _percent(mean: float, spread: float | None, sign: str) -> str:
    return f"{100 * mean:{sign}z.1f}" + ("" if spread is None else f" ({100 * spread:.1f})")
