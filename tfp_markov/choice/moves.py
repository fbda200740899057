"""The changes that the search tries on the best model so far."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .clues import MOST_LAGS, Clues
from .comparison import FAR_BEHIND
from .designs import Design, Noise

# A clue is rough, so a change that could lose is passed over only if it would lose this much in log-likelihood.
HOPELESS = 50.0


class Move(NamedTuple):
    """A change by `name`, the `design` that it leads to, and whether the clues give it a chance."""

    name: str
    design: Design
    promising: bool = True


def moves(design: Design, clues: Clues, seasonal: bool) -> Iterator[Move]:
    """The neighbours of a fitted design, those that usually gain most first. Some may name no built-in model.

    They cover all that the checks of a fit advise. `seasonal` says that the data have a cycle beyond doubt.
    """
    steps, process = len(clues.dt), design.process
    # What is lost in another family, less what the coefficients cost.
    lost = max(clues.seasonal_lags - HOPELESS, 0.0)
    worthwhile = clues.worthwhile
    has_level, level = process not in ("walk", "velocity"), design.level or process == "independent"
    # What a model of another family starts from.
    plain = Design("reverting", own_level=design.own_level, own_scale=design.own_scale)

    # Seasonal lags are slow to fit, and forecasts tune tails of their own, so there only a clear gain is worth a fit.
    by_skew, by_tails = (clues.skew > FAR_BEHIND, clues.tails > FAR_BEHIND) if lost else (clues.skew > worthwhile, True)
    if design.noise != "skew-student":
        yield Move("skewed noise", replace(design, noise="skew-student", error=False), by_skew)
    if design.noise != "student":
        promising = by_tails and clues.skew < HOPELESS and clues.fitted_skew < FAR_BEHIND
        yield Move("Student-t noise", replace(design, noise="student", error=False), promising)
    if design.noise != "normal":
        promising = max(clues.tails, clues.skew) < HOPELESS and not lost
        yield Move("Normal noise", replace(design, noise="normal"), promising)

    if design.logarithms:
        yield Move("the values' own units", replace(design, logarithms=False))
    else:
        yield Move(
            "logarithms", replace(design, process="reverting" if process == "square-root" else process, logarithms=True)
        )

    if process != "independent" and design.level:
        yield Move("a constant level" if has_level else "a constant drift", replace(design, level=False), not seasonal)
    elif process != "independent":
        # Slow reversion hides a level's course from the residuals, so only a drift's test can be trusted.
        name = "a varying level" if has_level else "a varying drift"
        yield Move(name, replace(design, level=True), has_level or clues.level > worthwhile)

    if clues.series is not None:
        (for_level, for_scale), name = clues.by_series, "level" if has_level else "drift"
        if design.own_level:
            yield Move(f"one {name} for all series", replace(design, own_level=False))
        else:
            yield Move(f"a {name} for each series", replace(design, own_level=True), for_level > worthwhile)
        if not design.own_scale:
            yield Move("a scale for each series", replace(design, own_scale=True), for_scale > worthwhile)

    # The likelihood ratios of an autoregression against a random walk, and against independent values.
    kept = np.clip(sum(clues.memory), 0, 1)
    against_walk, against_none = -steps / 2 * np.log([(1 + kept) / 2, max(1 - kept**2, 1e-12)])
    if process in ("reverting", "square-root", "threshold"):
        yield Move("no reversion", replace(design, process="walk"), against_walk < HOPELESS)
        # A level that has missed much of its course leaves moves that undo each other.
        independent = replace(plain, process="independent", logarithms=design.logarithms)
        independent = replace(independent, noise="normal" if design.noise == "jumps" else design.noise)
        yield Move("independent values", independent, against_none < HOPELESS or clues.error > HOPELESS)
    if process != "reverting":
        reverting = replace(design, process="reverting", level=level, order=1, season=None)
        yield Move("reversion", reverting, not lost)
    elif not design.error:
        yield Move("a square-root diffusion", replace(design, process="square-root", logarithms=False))
        yield Move("a pull of constant strength", replace(design, process="threshold", level=False), not seasonal)

    if design.noise != "jumps":
        # A price jumps in logarithms, and anything else by spikes that fade.
        jumping = replace(design, noise="jumps", error=False)
        if process != "walk" or not design.logarithms:
            jumping = replace(plain, noise="jumps", level=level)
        yield Move("jumps", jumping, clues.jumps > worthwhile + lost)

    if design.error:
        yield Move("no observation noise", replace(design, error=False))
    elif process != "independent":
        # Only a filter sees through the error. It needs a linear model with Normal noise.
        linear = design if process in ("walk", "velocity") else replace(plain, level=level)
        promising = clues.error > worthwhile + lost and clues.tails < clues.error + HOPELESS
        yield Move("observation noise", replace(linear, noise="normal", error=True), promising)

    if process == "walk":
        promising = clues.persistence > worthwhile and clues.tails < clues.persistence + HOPELESS
        yield Move("a velocity", replace(plain, process="velocity", error=design.error), promising)
    # An autoregression has no drift, and no volatility per year, so it is no model of a price.
    if design.season:
        yield Move("a higher order", replace(design, order=design.order + 1), abs(clues.persistence) > FAR_BEHIND)
        yield Move("no seasonal lags", replace(design, season=None), not lost)
    elif process != "walk" or not design.logarithms:
        noise: Noise = "student" if design.noise == "jumps" else design.noise
        lagged = replace(plain, process="autoregression", logarithms=design.logarithms, noise=noise, level=level)
        season, gain = clues.echo
        if season:
            yield Move("seasonal lags", replace(lagged, order=max(design.order, 2), season=season), gain > FAR_BEHIND)
        more, gain = clues.lags
        # A velocity is a second lag under another name, and its residuals do not count the lags beyond it.
        order = 2 if process == "velocity" else len(clues.memory) + more
        yield Move("a higher order", replace(lagged, order=order), gain > worthwhile)
        # The criterion has weighed every order up to this one.
        yield Move("a higher order", replace(lagged, order=len(clues.memory) + MOST_LAGS), False)
    if design.order > 2:
        yield Move("a lower order", replace(design, order=design.order - 1))
