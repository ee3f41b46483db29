"""The panels of lifetimes, waves and tips."""

from typing import TYPE_CHECKING

import astropy.units as u
import numpy as np
from matplotlib.axes import Axes

if TYPE_CHECKING:
    from sunkit_fibril.analysis import Lifetimes, Oscillation, TipMotion


def draw_survival(lifetimes: "Lifetimes", axes: Axes, label: str = "") -> None:
    """Draw the fraction of the fibrils that outlive each age."""
    ages, curve = lifetimes.survival["age"].to_value(u.s), lifetimes.survival
    low, high = lifetimes.interval.to_value(u.s)
    median = (
        "No median can be measured" if lifetimes.problem else f"Median {lifetimes.median:.0f} ({low:.0f} to {high:.0f})"
    )
    (line,) = axes.step(ages, curve["share"], where="post", label=f"{label}. {median}" if label else median)
    axes.fill_between(ages, curve["low"], curve["high"], step="post", color=line.get_color(), alpha=0.25, linewidth=0)
    axes.set(xlabel="Age [s]", ylabel="Fraction still alive", xlim=(0, 1.03 * axes.dataLim.x1 or 1), ylim=(0, 1.03))
    for text in axes.legend(frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)


def period_label(wave: "Oscillation") -> str:
    """Return the legend of a fitted wave."""
    period = f"Period {wave.period.value:.1f} ± {wave.period_error.value:.1f} s"
    return period if np.isfinite(wave.period) else "No oscillation"


def draw_oscillation(wave: "Oscillation", axes: Axes) -> None:
    """Draw the displacements of a fibril, and the fit."""
    seconds, measured, errors, model = (column.value for column in wave.points.itercols())
    axes.errorbar(seconds, measured, errors, fmt="o", color="C1", markersize=4)
    axes.plot(seconds, model, color="C9", label=period_label(wave))
    axes.set(xlabel="Time since the first frame [s]", ylabel="Transverse displacement [arcsec]")
    axes.legend(fontsize="small", loc="upper right")


def draw_tip(tip: "TipMotion", axes: Axes, start: float) -> None:
    """Draw the positions of a tip and its parabola, with the times counted from ``start``."""
    seconds, measured, model = (column.value for column in tip.points.itercols())
    label = f"Deceleration {tip.deceleration.value:.0f} m/s²" if len(seconds) else "No tip rises and falls"
    axes.plot(start + seconds, measured, "o", color="C1", markersize=3)
    axes.plot(start + seconds, model, color="C9", label=label)
    axes.legend(fontsize="small", loc="upper right")
