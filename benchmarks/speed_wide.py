"""The speed of fits of several columns. Run by speed.py, or alone with the path of a checkout of the last release."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import operations
from scipy.signal import lfilter
from timing import beside_release, cost, isolated, markdown, met, spell

import tfp_markov as tm

WIDE_SECONDS = 10.0


def with_factor(n: int, d: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Times, standard shocks (n, d), and the correlation (n, 1) that a common factor gives every pair of them."""
    t, random = np.linspace(0, 1, n), np.random.default_rng(0)
    correlation = (0.5 + 0.4 * np.sin(6 * t))[:, None]
    common, own = random.normal(size=(n, 1)), random.normal(size=(n, d))
    return t, np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own, correlation


def wide(name: str, d: int) -> Iterator[float]:
    """The first fit in a process, with its tracing."""
    t, shocks, _ = with_factor(500, d)
    wave = np.sin(5 * t)[:, None]
    x = {
        "Regression": wave + shocks,
        "BlackScholes": np.exp(np.cumsum(0.01 * np.exp(0.3 * wave) * shocks, axis=0)),
        "OrnsteinUhlenbeck": lfilter([1], [1, -0.9], np.exp(0.3 * wave) * shocks, axis=0),
    }[name]
    yield cost(lambda: getattr(tm, name)().fit(t, x, verbose=0), repeats=0).first


def wide_rows(scale: int) -> Iterator[list[str]]:
    d = 30 if scale == 1 else 5
    for name in ("Regression", "BlackScholes", "OrnsteinUhlenbeck"):
        (seconds,) = isolated(wide, name, d, limit=60) or [np.nan]
        job = f"{d} columns of 500 rows, `{name}()`, first call"
        yield [job, spell(seconds), "", "", f"under {WIDE_SECONDS:g} s", met(seconds < WIDE_SECONDS)]


def long_rows(scale: int, release: str | Path) -> Iterator[list[str]]:
    n = 10**6 // scale
    return beside_release(f"Two-column OU, n = {n:,}", release, operations.case("Two-column OU", n), (3, 5))


def widths(sizes: tuple[int, ...]) -> Iterator[list]:
    for d in sizes:
        (t, shocks, correlation), model = with_factor(2000, d), tm.Regression()
        mean = np.sin(5 * t)[:, None]
        measured = cost(lambda t=t, model=model, x=mean + shocks: model.fit(t, x, verbose=0), repeats=0)
        estimates = model.curves().xs("estimate", axis=1, level=1)
        truths = ("mean", mean), ("corr", correlation)
        errors = [np.sqrt(np.mean((estimates.filter(like=name).to_numpy() - truth) ** 2)) for name, truth in truths]
        yield [d, estimates.shape[1], spell(measured.first), f"{measured.peak:.1f} GB", *(f"{e:.3f}" for e in errors)]


def dimension(scale: int) -> str:
    sizes = (2, 5, 10, 20, 50) if scale == 1 else (2, 5)
    rows = isolated(widths, sizes, limit=120)
    rows += [[d, d * (d + 3) // 2, "over the time limit", "", "", ""] for d in sizes[len(rows) :]]
    header = ["d", "Curves", "Fit", "Peak memory", "RMSE of means", "RMSE of correlations"]
    return markdown(
        header, rows, "`Regression()` on 2,000 points of d columns, whose means and correlations are waves."
    )


if __name__ == "__main__":
    rows = [*wide_rows(1), *(row for release in sys.argv[1:] for row in long_rows(1, release))]
    print(markdown(["Job", "tfp-markov", "Beside", "Ratio", "Target", "Met"], rows), dimension(1), sep="\n\n")
