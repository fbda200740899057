"""The accuracy study: default fits against mgcv's, as Markdown tables. Run `python benchmarks/accuracy.py --help`."""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cases import KINDS, LISTED, TARGETS, Case, brownian_path, draw, random_case
from peers import SETTINGS, Job, mgcv, mgcv_job
from scipy.stats import gmean, norm

SEEDS = range(5)
MAIN_SETTINGS = ("K=200", "adaptive")
COLUMNS = {"sigma": "sigma", "mean": "mean", "level": "mu", "correlation": "correlation[0,1]"}
# Held-out scores of the estimator's NumPy prototype, by noise: the figures to match.
PROTOTYPE = {
    "wti": {"normal": 2.170, "student": 2.145},
    "rate": {"normal": 1.336, "student": 1.314},
    "eurusd": {"normal": 0.8274, "student": 0.820},
}
FLAWS = ("heavy-tails", "rounded", "bad-tick")
PICTURED = ("regimes", "burst", "crash", "seasonal")
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "accuracy.png"


def fit_ours(t: np.ndarray, x: np.ndarray, target: str = "sigma") -> tuple[pd.DataFrame, float]:
    """The default fit's estimate and band for the data of `cases.draw`, and the seconds of fitting."""
    import tfp_markov as tm

    model = {
        "sigma": lambda: tm.BrownianMotion(mu=0.0),
        "mean": lambda: tm.Regression(scale=tm.Constant()),
        "level": lambda: tm.OrnsteinUhlenbeck(mu=tm.Varying(), sigma=tm.Constant()),
        "correlation": lambda: tm.Regression(mean=0.0, scale=tm.Constant()),
    }[target]()
    started = time.perf_counter()
    model.fit(t, x, verbose=0)
    seconds = time.perf_counter() - started
    return model.curves(t[:-1] if target in ("sigma", "level") else t)[COLUMNS[target]], seconds


def rmse(estimate: Any, truth: Any) -> float:
    return float(np.sqrt(np.mean((np.asarray(estimate) - truth) ** 2)))


def compare(runs: list[tuple[Case, int]], target: str, peers_only: bool) -> pd.DataFrame:
    """A row for each case and seed: every method's RMSE, and our coverage and seconds."""
    settings, name = (SETTINGS, "sigma") if target == "sigma" else (MAIN_SETTINGS, "mean")
    data = [draw(case, seed, target) for case, seed in runs]
    fits = iter(mgcv([mgcv_job(t, x, setting, target) for t, x, _ in data for setting in settings]))
    rows = []
    for t, x, truth in data:
        row = {setting: rmse(next(fits).curves[name, "estimate"], truth) for setting in settings}
        if not peers_only:
            curve, seconds = fit_ours(t, x, target)
            covered = (curve["lower"] <= truth) & (truth <= curve["upper"])
            row |= {"ours": rmse(curve["estimate"], truth), "coverage": covered.mean(), "seconds": seconds}
        rows.append(row)
    return pd.DataFrame(rows, index=[case.name for case, _ in runs])


def print_table(title: str, table: pd.DataFrame, digits: int = 3) -> None:
    rows = [["case", *table.columns], ["---"] * (table.shape[1] + 1)]
    rows += [[name, *(f"{value:#.{digits}g}" for value in values)] for name, values in table.iterrows()]
    print(f"\n{title}\n", *("| " + " | ".join(row) + " |" for row in rows), sep="\n", flush=True)


def print_comparison(title: str, table: pd.DataFrame) -> None:
    if "ours" not in table:
        print_table(title, table)
        return
    ratio = table["ours"] / table.filter(SETTINGS).min(axis=1)
    print_table(title, table.assign(**{"ours / best": ratio}))
    gains = " and ".join(f"{gmean(table[name] / table['ours']):.2f} over {name}" for name in MAIN_SETTINGS)
    print(f"\nGeometric mean gain: {gains}. Worst ratio to mgcv's best: {ratio.max():.2f} ({ratio.idxmax()}).")
    coverage = table["coverage"]
    print(f"Coverage of the 95% band: {coverage.mean():.1%}, lowest {coverage.min():.1%} ({coverage.idxmin()}).")


def chosen(names: Iterable[str], options: argparse.Namespace) -> list[str]:
    return [name for name in names if not options.only or name in options.only]


def listed_cases(names: list[str]) -> list[Case]:
    return [case for case in LISTED if case.name in names]


def listed(options: argparse.Namespace, target: str = "sigma") -> None:
    """Sigma on the listed cases."""
    runs = [(case, seed) for case in listed_cases(chosen(options.names, options)) for seed in SEEDS]
    table = compare(runs, target, options.peers_only).groupby(level=0, sort=False).mean()
    print_comparison(f"RMSE of {target}, mean over {len(SEEDS)} seeds", table)


def targets(options: argparse.Namespace) -> None:
    """A mean, an Ornstein-Uhlenbeck level and a correlation of the listed shapes."""
    for target in options.target:
        listed(options, target)


def random(options: argparse.Namespace) -> None:
    """Sigma on random curves of every kind."""
    seeds = range(options.first_seed, options.first_seed + options.draws)
    draws = [(kind, seed) for kind in chosen(KINDS, options) for seed in seeds]
    # No two curves share their noise, or one unlucky sample would count once for each kind.
    runs = [(random_case(kind, seed), seed * len(KINDS) + KINDS.index(kind)) for kind, seed in draws]
    table = compare(runs, "sigma", options.peers_only)
    title = f"RMSE of sigma, seeds {seeds[0]} to {seeds[-1]}"
    if not options.each:
        # The draws differ in scale, so only a geometric mean weighs their errors equally.
        means = {column: gmean if column in (*SETTINGS, "ours") else "mean" for column in table}
        table = table.groupby(np.array([kind for kind, _ in draws]), sort=False).agg(means)
        title += ", geometric mean by kind"
    print_comparison(title, table)


def percent_returns(name: str) -> np.ndarray:
    """Demeaned percent log returns of WTI oil (US EIA), or the 10-year rate or EUR/USD (Federal Reserve)."""
    from arch.data import wti
    from pymle.data import loader

    load = {"wti": wti.load, "rate": loader.load_10yr_CMrate, "eurusd": loader.load_FX_USD_EUR}[name]
    returns = 100 * np.diff(np.log(load().iloc[:, -1].dropna().to_numpy(float)))
    return returns - returns.mean()


def held_out_score(t: np.ndarray, x: np.ndarray, held: np.ndarray, noise: str) -> float:
    import tfp_markov as tm

    model = tm.Regression(mean=0.0, noise=noise)
    model.fit(t[~held], x[~held], verbose=0)
    return float(model.evaluate(t[held], x[held]))


def real(options: argparse.Namespace) -> None:
    """Held-out likelihood on three real series."""
    rows: dict[str, dict[str, Any]] = {}
    for name in chosen(PROTOTYPE, options):
        x = percent_returns(name)
        t = np.arange(len(x), dtype=float)
        folds = [t % 10 == fold for fold in range(0, 10, 2)]
        row = rows[name] = {}
        for setting in ("K=40", "K=200"):
            fits = mgcv([Job("variance", setting, t[~held], x[~held] ** 2, t[held]) for held in folds])
            sigmas = [fit.curves["sigma", "estimate"] for fit in fits]
            row[setting] = np.mean([-norm.logpdf(x[held], scale=sigma).mean() for held, sigma in zip(folds, sigmas)])
        for noise, score in PROTOTYPE[name].items():
            row[f"prototype, {noise}"] = score
            if not options.peers_only:
                row[f"ours, {noise}"] = np.mean([held_out_score(t, x, held, noise) for held in folds])
    print_table("Mean negative log-likelihood of held-out percent returns", pd.DataFrame(rows).T, digits=5)


def flawed_path(flaw: str, seed: int, n: int = 10_000) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Times and states with sigma = 1 and one flaw, and the mask of the steps to score."""
    rng = np.random.default_rng(seed)
    t, scored, step = np.linspace(0, 1, n + 1), np.ones(n, bool), n**-0.5
    x = brownian_path(t, rng.standard_t(6, n) / np.sqrt(1.5) if flaw == "heavy-tails" else rng.standard_normal(n))
    if flaw == "rounded":
        x = np.round(x / (step / 2)) * (step / 2)
    if flaw == "bad-tick":
        tick = rng.integers(n // 10, n - n // 10)
        x[tick] += 30 * step
        scored = abs(t[:-1] - t[tick]) > 0.02
    return t, x, scored


def false_features(options: argparse.Namespace) -> None:
    """A constant sigma under Student-t(6) shocks, rounding to half a step, or one tick that is off by 30 steps."""
    rows = {}
    for flaw in chosen(FLAWS, options):
        paths = [flawed_path(flaw, seed) for seed in SEEDS]
        errors = [100 * rmse(fit_ours(t, x)[0]["estimate"][scored], 1.0) for t, x, scored in paths]
        rows[flaw] = {"mean": np.mean(errors), "worst seed": max(errors)}
    print_table(f"RMSE of a constant sigma in percent, over {len(SEEDS)} seeds (target: under 5)", pd.DataFrame(rows).T)


def picture(options: argparse.Namespace) -> None:
    """Our fit and mgcv's best side by side, on the first seed."""
    from matplotlib.figure import Figure

    cases = listed_cases(options.only or PICTURED)
    figure = Figure(figsize=(11, 2.3 * len(cases)), layout="constrained")
    rows = {}
    for case, axes in zip(cases, figure.subplots(len(cases), 2, sharex="row", sharey="row", squeeze=False)):
        t, x, truth = draw(case, SEEDS[0])
        fits = mgcv([mgcv_job(t, x, setting) for setting in SETTINGS])
        curves = {setting: fit.curves["sigma"] for setting, fit in zip(SETTINGS, fits)} | {"ours": fit_ours(t, x)[0]}
        errors = rows[case.name] = {name: rmse(curve["estimate"], truth) for name, curve in curves.items()}
        best = min(SETTINGS, key=errors.__getitem__)
        for ax, name, label, color in zip(axes, ("ours", best), ("tfp_markov", f"mgcv, {best}"), ("C0", "C1")):
            curve = curves[name]
            ax.fill_between(t[:-1], curve["lower"], curve["upper"], color=color, alpha=0.3, lw=0, label="95% band")
            ax.plot(t[:-1], curve["estimate"], color=color, label="estimate")
            ax.plot(t[:-1], truth, "k--", lw=0.8, label="truth")
            ax.set(title=f"{case.name}: {label}, RMSE {errors[name]:.3f}", xlabel="t")
        axes[0].set_ylabel("sigma")
    figure.axes[0].legend(frameon=False)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.out, dpi=110)
    print_table(f"RMSE of sigma in {options.out}", pd.DataFrame(rows).T)


def main() -> None:
    parser = argparse.ArgumentParser(description="The accuracy of default fits, against mgcv's.")
    commands = parser.add_subparsers(required=True)
    cases = [case.name for case in LISTED]
    studies = {listed: cases, random: KINDS, targets: cases, real: PROTOTYPE, false_features: FLAWS, picture: cases}
    parsers = {}
    for study, names in studies.items():
        command = parsers[study] = commands.add_parser(study.__name__.replace("_", "-"), help=study.__doc__)
        command.set_defaults(study=study, names=names)
        command.add_argument("--only", nargs="+", choices=list(names), metavar="NAME", help="of %(choices)s")
        if study not in (false_features, picture):
            command.add_argument("--peers-only", action="store_true", help="fit only mgcv, which fills its cache")
    parsers[random].add_argument("--draws", type=int, default=3, help="curves of each kind")
    parsers[random].add_argument("--first-seed", type=int, default=0)
    parsers[random].add_argument("--each", action="store_true", help="a row for each curve, not for each kind")
    parsers[targets].add_argument("--target", nargs="+", choices=TARGETS[1:], default=TARGETS[1:])
    parsers[picture].add_argument("--out", type=Path, default=PICTURE)
    options = parser.parse_args()
    options.study(options)


if __name__ == "__main__":
    main()
