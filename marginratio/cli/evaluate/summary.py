"""The folds' outcomes as JSON fields, as a table and as a picture."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .trials import UNSEEN, Outcome, Trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Fields = dict[str, Any]


def summarise(outcomes: list[Outcome], baseline: Fields | None) -> Fields:
    """Return a method's row. Its gain is paired with the baseline's score fold by fold."""
    fields: Fields = {}
    for name in outcomes[0].scores:
        ours = np.array([outcome.scores[name] for outcome in outcomes])
        gains = ours - (ours if baseline is None else baseline[name]["folds"])
        fields[name] = {
            "mean": ours.mean(),
            "std": _spread(ours),
            "gain": gains.mean(),
            "gain_std": _spread(gains),
            "folds": ours.tolist(),
        }
        if errors := outcomes[0].errors:
            fields[name] |= zip(("sem", "gain_sem"), errors[name], strict=True)
    if outcomes[0].status is not None:
        worst = max(outcomes, key=lambda outcome: outcome.gap or 0.0)
        seconds = np.mean([outcome.seconds or 0.0 for outcome in outcomes])
        fields |= {"seconds": seconds, "gap": worst.gap, "status": worst.status}
    if unseen := [outcome.unseen for outcome in outcomes if outcome.unseen]:
        fields[UNSEEN] = summarise(unseen, baseline and baseline[UNSEEN])
    return fields


def heading(trials: Trials) -> str:
    """Return the lines above the table, and its titles."""
    spread = f" ({trials.spread})" * bool(trials.spread)
    lines = [trials.subject, trials.note, f"Percent on {trials.held_out}{spread}"]
    cells = ["method", *_score_titles(trials), "seconds", "gap", "status"]
    return "\n".join([*filter(None, lines), _aligned(trials, cells)])


def table_line(trials: Trials, method: str, row: Fields, label: str = "") -> str:
    """Return a method's line in percent, and under it any for unseen documents."""
    if "message" in row:
        return f"{method:<{_method_width(trials)}}  {row['status']}: {row['message']}"
    cells = [label or method]
    for name in trials.titles:
        score = row[name]
        cells.append(_percent(score["mean"], score.get("sem", score["std"]), ""))
        if name in trials.gains:
            gain = _percent(score["gain"], score.get("gain_sem", score["gain_std"]), "+")
            cells.append("" if method == trials.methods[0] else gain)
    cells += [f"{row['seconds']:.2f}", f"{row['gap']:.1e}"] if "gap" in row else ["", ""]
    below = "\n" + table_line(trials, method, row[UNSEEN], f"  {UNSEEN}") if UNSEEN in row else ""
    return _aligned(trials, [*cells, row.get("status", "")]) + below


def draw(rows: dict[str, Fields], titles: dict[str, str], figure: "Figure") -> None:
    """Draw each score's mean and folds, against a line at the first method's."""
    scored = {method: row for method, row in rows.items() if "message" not in row}
    scored |= {f"{name}, {UNSEEN}": row[UNSEEN] for name, row in scored.items() if UNSEEN in row}
    figure.set_size_inches(min(4.5 * len(titles), 14), 1.3 + 0.45 * len(scored))
    axes = figure.subplots(1, len(titles), sharey=True, squeeze=False)[0]
    for ax, (name, title) in zip(axes, titles.items(), strict=True):
        ax.axvline(100 * next(iter(rows.values()))[name]["mean"], color="0.6", linewidth=1)
        for place, row in enumerate(scored.values()):
            folds, colour = 100 * np.array(row[name]["folds"]), "C0" if "gap" in row else "0.3"
            ax.plot(folds, np.full(len(folds), place), "|", color=colour, markersize=9, alpha=0.6)
            error = 100 * row[name].get("sem", 0.0)
            ax.errorbar(folds.mean(), place, xerr=error, fmt="o", color=colour)
        ax.set_xlabel(f"held-out {title} (%)")
        ax.grid(alpha=0.3)
    axes[0].set_yticks(range(len(scored)), scored)
    axes[0].set_ylim(len(scored) - 0.5, -0.5)


def _spread(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None


def _percent(mean: float, spread: float | None, sign: str) -> str:
    return f"{100 * mean:{sign}z.1f}" + ("" if spread is None else f" ({100 * spread:.1f})")


def _score_titles(trials: Trials) -> list[str]:
    titles = (
        [title, "gain"][: 1 + (name in trials.gains)] for name, title in trials.titles.items()
    )
    return [text for each in titles for text in each]


def _method_width(trials: Trials) -> int:
    return max(map(len, trials.methods))


def _aligned(trials: Trials, cells: list[str]) -> str:
    """Pad the cells to widths that are fixed before any score is known."""
    method, *numbers, status = cells
    score = len(_percent(0.999, 0.01 if trials.spread else None, "+"))
    widths = [*(max(len(title), score) for title in _score_titles(trials)), 7, 7]
    padded = (cell.rjust(width) for cell, width in zip(numbers, widths, strict=True))
    return "  ".join([method.ljust(_method_width(trials)), *padded, status]).rstrip()
