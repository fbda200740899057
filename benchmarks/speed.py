"""Measures this product beside its peers, and writes the tables into the docs. Run with `--help`."""

import argparse
import contextlib
import importlib.metadata
import platform
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import operations
import pandas as pd
import paper
import psutil
import speed_hidden
import speed_wide
from peers import mgcv_seconds, published_recipe
from speed_daily import daily_rows
from speed_many import many_rows
from timing import Cost, cost, faster, isolated, markdown, met, spell

import tfp_markov as tm

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
BEGIN, END = "<!-- begin {} -->", "<!-- end {} -->"
SMOOTH_SDE_SECONDS = 5.0
MISSING = Cost(np.nan, np.nan, np.nan)


def path(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The paper's first curve of sigma, without drift."""
    t = np.linspace(0, 2, n + 1)
    steps = paper.WAVE["sigma"](t[:-1]) * np.sqrt(t[1]) * np.random.default_rng(seed).standard_normal(n)
    return t, np.append(0, steps.cumsum())


def varying(n: int) -> Iterator[Cost]:
    t, x = path(n)
    yield cost(lambda: tm.BrownianMotion(0.0).fit(t, x, verbose=0), repeats=5, patience=4)


def minutes(n: int) -> Iterator[tuple[Cost, bool]]:
    """The cost on minute data with a daily cycle and a jump, and whether the fit finds both."""
    model = tm.BrownianMotion(0.0)
    model.fit(*path(3000), verbose=0)  # tracing is timed elsewhere
    days, jump = np.arange(n) / 1440, 0.6 * n / 1440
    x = np.cumsum(
        np.exp(0.3 * np.sin(2 * np.pi * days) + 0.4 * (days > jump)) * np.random.default_rng(0).normal(size=n)
    )
    data = tm.Trajectory(pd.date_range("2000-01-01", periods=n, freq="min"), x / np.sqrt(1440))
    del days, x
    measured = cost(lambda: model.fit(data, verbose=0), repeats=0)
    # From two days before the jump to two days after it, apart from the hours around it.
    near = jump + np.concatenate([np.linspace(-2, -0.25, 100), np.linspace(0.25, 2, 100)])
    error = np.log(model.curves(near)["sigma", "estimate"]) - 0.3 * np.sin(2 * np.pi * near) - 0.4 * (near > jump)
    yield measured, bool(np.abs(error).max() < 0.05)


def varying_rows(scale: int, full: bool) -> Iterator[list[str]]:
    n, epochs = 10**4, 1000 if full else 24 if scale == 1 else 2
    (ours,) = isolated(varying, n, limit=60) or [MISSING]
    job = f"Varying σ, n = {n:,}"
    yield [job + ", first call", spell(ours.first), "", "", "under 3 s", met(ours.first < 3)]
    # Tracing is paid once, so only the epochs after the first are scaled up.
    published_recipe(*path(100), 1)
    one, all_epochs = (published_recipe(*path(n), count)[1] for count in (1, epochs))
    label = "published recipe" + ("" if full else f" ({epochs} epochs scaled to 1000)")
    yield faster(job, ours.best, label, one + (all_epochs - one) * 999 / (epochs - 1), 200)
    yield faster(job, ours.best, "smoothSDE K=10 (not measured here)", SMOOTH_SDE_SECONDS, 10)
    yield faster(job, ours.best, "mgcv K=200", np.median(mgcv_seconds([path(n, k) for k in range(3)], "K=200")), 2)
    n = 10**6 // scale
    (ours,), job = isolated(varying, n, limit=60) or [MISSING], f"Varying σ, n = {n:,}"
    yield faster(job, ours.best, "mgcv K=200", *mgcv_seconds([path(n)], "K=200"), 4)
    yield [job + ", peak memory", f"{ours.peak:.2f} GB", "", "", "under 1.5 GB", met(ours.peak < 1.5)]


def growth_rows(scale: int) -> Iterator[list[str]]:
    n = max(10**6 // scale, 30_000)
    (small, _), (large, found) = ((isolated(minutes, k, limit=90) or [(MISSING, False)])[0] for k in (n, 10 * n))
    job, ratio = f"Minute data, n = {10 * n:,}", large.best / small.best
    yield [
        job,
        spell(large.best),
        f"n = {n:,}: {spell(small.best)}",
        "",
        "at most 12 times as long",
        met(ratio <= 12),
    ]
    yield [job + ", peak memory", f"{large.peak:.2f} GB", "", "", "under 3 GB", met(large.peak < 3)]
    yield [job + ", daily cycle and jump", "found" if found else "not found", "", "", "found", met(found)]


def constant_rows(scale: int) -> Iterator[list[str]]:
    from pymle.core.TransitionDensity import EulerDensity, ExactDensity
    from pymle.fit.AnalyticalMLE import AnalyticalMLE
    from pymle.fit.Minimizer import ScipyMinimizer
    from pymle.models import CIR

    for n, density, target in ((10**4, "euler", 2), (10**4, "exact", 2), (10**6 // scale, "euler", 5)):
        t = np.arange(n + 1) / 252
        x = tm.CoxIngersollRoss(2.0, 0.5, 0.3).simulate(t, 0.5, seed=0)[0]

        def ours(t=t, x=x, density=density) -> None:
            tm.CoxIngersollRoss(sigma=tm.Constant(), density=density).fit(t, x, verbose=0)

        def theirs(t=t, x=x, density=density) -> None:
            peer = {"euler": EulerDensity, "exact": ExactDensity}[density](CIR())
            minimizer = ScipyMinimizer(options={"maxiter": 250, "gtol": 1e-6, "xtol": 1e-4, "verbose": 0})
            AnalyticalMLE(x, [(0.01, 10), (0.01, 2), (0.01, 2)], t[1], peer, minimizer).estimate_params(
                np.array([1, 0.4, 0.4])
            )

        with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
            reference = cost(theirs, patience=1).best
        job, measured = f"Constant CIR, {density}, n = {n:,}", cost(ours)
        yield faster(job, measured.best, "pymle", reference, target)


def simulation_rows() -> Iterator[list[str]]:
    for name, row in paper.simulation_times(5).iterrows():
        yield faster(
            f"1000 paths of 10,000 steps, {name}", row["later calls"], "pymle (Euler)", row["pymle (Euler)"], 2
        )


def command_rows() -> Iterator[list[str]]:
    def seconds(*arguments: object) -> float:
        return cost(lambda: subprocess.run(list(map(str, arguments)), check=True, capture_output=True), 1, 2).best

    command, (t, x) = Path(sys.executable).with_name("tfp-markov"), path(9999)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame({"t": t, "price": np.exp(x / 10)}).to_csv(f"{folder}/data.csv", index=False)
        ours = seconds(command, "fit", f"{folder}/data.csv", "--model", "black-scholes", "--out", f"{folder}/out")
    bare, usage = seconds(sys.executable, "-c", "import tensorflow"), seconds(command, "--help")
    peer, extra = f"importing TensorFlow: {spell(bare)}", ours - bare
    yield ["The command on 10,000 rows", spell(ours), peer, "", "at most 4 s more", met(extra <= 4)]
    yield ["`--help`", spell(usage), "", "", "under 0.5 s", met(usage < 0.5)]


def target_rows(scale: int, options: argparse.Namespace) -> Iterator[list[str]]:
    yield from varying_rows(scale, options.full)
    yield from growth_rows(scale)
    yield from daily_rows(scale, options.hourly)
    yield from many_rows(scale)
    yield from speed_wide.wide_rows(scale)
    if options.dynamax:
        yield from speed_hidden.dynamax_rows(options.dynamax, scale, options.full)
    if options.release:
        yield from speed_wide.long_rows(scale, options.release)
        yield from speed_hidden.release_rows(options.release, scale)
    yield from constant_rows(scale)
    yield from simulation_rows()
    yield from command_rows()


def targets(scale: int, options: argparse.Namespace) -> str:
    rows = []
    for row in target_rows(scale, options):
        print(*row, sep=" | ", file=sys.stderr, flush=True)
        rows.append(row)
    note = "Times are those of later calls unless a row says otherwise. smoothSDE's is an earlier measurement."
    return markdown(["Job", "Ours", "Beside", "Times faster", "Target", "Met"], rows, note)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    packages = ("tfp-markov", "tensorflow", "keras", "tensorflow-probability", "numpy", "pymle-diffusion", "arch")
    script = 'cat("R ", format(getRversion()), ", mgcv ", format(packageVersion("mgcv")), sep = "")'
    r = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True).stdout
    return (
        f"Measured on {psutil.cpu_count()} cores ({named[1] if named else platform.processor()}) with "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}, Python {platform.python_version()}, "
        f"{', '.join(f'{name} {importlib.metadata.version(name)}' for name in packages)}, {r}."
    )


def write(name: str, text: str) -> None:
    """Replaces a part of the page between its markers."""
    begin, end = BEGIN.format(name), END.format(name)
    before, _, rest = PAGE.read_text("utf-8").partition(begin)
    PAGE.write_text(f"{before}{begin}\n{text}\n{end}{rest.partition(end)[2]}", "utf-8")


if __name__ == "__main__":
    parts = {
        "machine": machine,
        "targets": lambda: targets(scale, options),
        "dimension": lambda: speed_wide.dimension(scale),
        "operations": lambda: operations.table(options.quick),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--quick", action="store_true", help="small sizes, which are printed but not written")
    parser.add_argument("--full", action="store_true", help="runs slow peers in full, and scales no time up")
    parser.add_argument("--hourly", metavar="FILE", help="hourly prices in whole days (default: a simulated load)")
    parser.add_argument("--dynamax", metavar="PYTHON", help="an interpreter that has cd-dynamax, for its rows")
    parser.add_argument("--release", metavar="FOLDER", help="a checkout of version 0.2.0, for its rows")
    options = parser.parse_args()
    scale = 100 if options.quick else 1
    for name in options.only:
        print(text := parts[name](), end="\n\n", flush=True)
        if not options.quick:
            write(name, text)
