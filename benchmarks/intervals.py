"""How often the 95% intervals hold the truth, for every parameter of every built-in model. See docs/accuracy.md.

A seed is about 210 fits. `--save` stores the results, `--load` prints them again, and `--against` puts an earlier
run's figures for the same cases beside them.
"""

import argparse
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm
from truths import DESIGNS, SHAPES, Truth, draw

LEVEL = 0.95
# The tables count data from this many points up, but for the one by length.
ENOUGH = 100
# An interval's score, in typical changes of its parameter, counts up to this. One that says nothing may be endless.
WORST_SCORE = 40.0


class Case(NamedTuple):
    """`varying` is fitted as a curve, and truly has this `shape`. If it is "none", all is constant."""

    model: str
    varying: str
    shape: str
    seed: int


def cases(models: Iterable[str], seeds: Iterable[int]) -> Iterator[Case]:
    for model in models:
        for seed in seeds:
            yield Case(model, "none", "flat", seed)
            yield from (Case(model, name, shape, seed) for name in DESIGNS[model].ranges for shape in SHAPES)


def fit(case: Case, truth: Truth):
    """The fitted model. On every third seed, what varies by default is left so, though it is truly constant."""
    import tfp_markov as tm

    kind, names = getattr(tm, case.model), {label.split("[")[0] for label in truth.curves}
    free = {name for name, curve in kind().parameter_curves.items() if not (curve.is_flat or case.seed % 3 < 2)}
    free.add(case.varying.split("[")[0])
    model = kind(**{name: tm.Varying() if name in free else tm.Constant() for name in names})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(truth.t, truth.x, verbose=0)
    return model


def measure(case: Case, **sizes: int) -> list[dict]:
    """One row for each parameter. A fit that is refused has one row, with the reason."""
    import tfp_markov as tm

    truth, started = draw(*case, **sizes), time.process_time()
    common = case._asdict() | {"points": len(truth.t), "spacing": truth.spacing, "steps": truth.steps}
    times = truth.t[np.linspace(0, len(truth.t) - 2, 200).astype(int)]
    try:
        model = fit(case, truth)
        table = model.curves(times, level=LEVEL)
    except (tm.FitError, tm.InputError) as error:
        return [common | {"refused": str(error).split("\n")[0]}]
    rows, seconds = [], time.process_time() - started
    for curve in model.parameter_curves.values():
        for label, posterior in zip(curve.names, getattr(curve, "estimates", ())):
            true = truth.curves[label](times)
            estimate, lower, upper = (table[label][part].to_numpy() for part in ("estimate", "lower", "upper"))
            beyond = np.maximum(np.maximum(lower - true, true - upper), 0)
            score = (upper - lower + 2 / (1 - LEVEL) * beyond) / truth.units[label]
            row = {"parameter": label, "kind": "constant" if curve.is_flat else "curve", "seconds": seconds}
            row["covered"] = np.mean(beyond == 0)
            row["far"] = np.mean(beyond > np.where(true > upper, upper - estimate, estimate - lower))
            row["score"] = np.fmin(score, WORST_SCORE).mean()
            row["error"] = np.sqrt(np.mean((estimate - true) ** 2)) / truth.units[label]
            if not curve.is_flat:
                found = posterior.p_constant < 1 - LEVEL or bool(posterior.findings)
                row["found" if np.ptp(true) else "false"] = float(found)
            rows.append(common | row)
    return rows


def run(chosen: Iterable[Case], **sizes: int) -> pd.DataFrame:
    rows = [row for case in tqdm(list(chosen), leave=False, disable=None) for row in measure(case, **sizes)]
    return pd.DataFrame(rows).reindex(columns=list(dict.fromkeys([*pd.DataFrame(rows), "found", "false", "refused"])))


def figures(rows: pd.DataFrame) -> dict[str, float]:
    """Shares in percent. The interval score of Gneiting and Raftery is the width plus 40 times any miss."""
    covered = 100 * rows.groupby("kind")["covered"].mean()
    return {
        "intervals": len(rows),
        "constants": covered.get("constant", np.nan),
        "curves": covered.get("curve", np.nan),
        "far off": 100 * rows["far"].mean(),
        "false findings": 100 * rows["false"].mean(),
        "true findings": 100 * rows["found"].mean(),
        "score": rows["score"].mean(),
        "median score": rows["score"].median(),
        "median error": rows["error"].median(),
    }


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    fitted = results[results["refused"].isna()]
    rows = fitted[fitted["points"] >= ENOUGH]
    length = pd.cut(fitted["points"], [0, 99, 299, 999, 5000], labels=["30 to 99", "to 299", "to 999", "to 5,000"])

    def by(groups) -> pd.DataFrame:
        return pd.DataFrame({key: figures(group) for key, group in groups}).T

    parameters = rows.groupby(rows["model"] + " " + rows["parameter"])
    return {
        "All": by([("all", rows)]),
        "By model": by(rows.groupby("model")),
        "By design": pd.concat([by(rows.groupby(column)) for column in ("shape", "spacing", "steps")]),
        "By length": by(fitted.groupby(length, observed=True)),
        "By parameter, worst first": by(parameters).loc[parameters["covered"].mean().sort_values().index],
    }


def print_report(results: pd.DataFrame, earlier: pd.DataFrame | None, worst: int) -> None:
    def text(table: pd.DataFrame) -> pd.DataFrame:
        digits = {"intervals": 0, "score": 2, "median score": 2, "median error": 3}
        return table.apply(lambda column: column.map(f"{{:.{digits.get(column.name, 1)}f}}".format)).replace("nan", "")

    if earlier is not None:
        earlier = earlier.merge(results[list(Case._fields)].drop_duplicates())
    before = {} if earlier is None else tables(earlier)
    for title, table in tables(results).items():
        cells = text(table)
        if before:
            cells += " (" + text(before[title].reindex(table.index)) + ")"
        print(f"\n| {title} | {' | '.join(cells)} |\n" + "|---" * (1 + cells.shape[1]) + "|")
        for name, row in cells.head(worst if "worst" in title else len(cells)).iterrows():
            print(f"| {name} | {' | '.join(row)} |")
    fits = results.drop_duplicates(list(Case._fields))
    print(f"\n{len(fits)} fits in {fits['seconds'].sum():.0f} s, of which {fits['refused'].count()} were refused.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=DESIGNS, default=list(DESIGNS), metavar="MODEL")
    parser.add_argument("--varying", nargs="+", help="only the cases in which these parameters, or 'none', vary")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, help="only the cases with a curve of these true shapes")
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--points", type=int, nargs=2, default=(30, 5000), metavar=("FEWEST", "MOST"))
    parser.add_argument("--worst", type=int, default=10, help="how many parameters to list")
    for option in ("save", "load", "against"):
        parser.add_argument(f"--{option}", metavar="CSV")
    options = parser.parse_args()
    chosen = cases(options.models, range(options.first_seed, options.first_seed + options.seeds))
    chosen = (case for case in chosen if not options.varying or case.varying in options.varying)
    if options.shapes:
        chosen = (case for case in chosen if case.shape in options.shapes and case.varying != "none")
    fewest, most = options.points
    results = pd.read_csv(options.load) if options.load else run(chosen, fewest=fewest, most=most)
    if options.save:
        results.to_csv(options.save, index=False)
    print_report(results, pd.read_csv(options.against) if options.against else None, options.worst)
