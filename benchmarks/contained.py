"""The log evidence of a fit with one parameter `Varying`, less that of the fit with it `Constant`, on random truths.

A curve is flat with a prior probability of 0.4, so in theory the difference is never below log 0.4, or -0.92.
"""

import argparse
import warnings

import pandas as pd
from accuracy import print_table
from tqdm import tqdm
from truths import DESIGNS, SHAPES, draw

import tfp_markov as tm


def difference(model: str, name: str, shape: str, seed: int) -> float:
    """The other parameters are in turn as by default, and constant."""
    truth, evidences = draw(model, name, shape, seed, 100, 2000), []
    others = (
        {} if (seed + SHAPES.index(shape)) % 2 == 0 else {label.split("[")[0]: tm.Constant for label in truth.curves}
    )
    for kind in (tm.Varying, tm.Constant):
        fitted = getattr(tm, model)(**{key: own() for key, own in (others | {name.split("[")[0]: kind}).items()})
        try:
            fitted.fit(truth.t, truth.x, verbose=0)
        except tm.FitError:
            return float("nan")
        evidences.append(fitted.report.evidence)
    return evidences[0] - evidences[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=DESIGNS, default=list(DESIGNS), metavar="MODEL")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [
        (model, name, shape, seed)
        for model in options.models
        for name in DESIGNS[model].ranges
        for shape in SHAPES
        for seed in range(options.seeds)
    ]
    found = pd.Series({case: difference(*case) for case in tqdm(cases, leave=False, disable=None)})
    by_model, below = found.groupby(level=0), (found < -2).groupby(level=0).sum()
    print_table("Varying less constant", by_model.agg(["size", "count", "min"]).assign(**{"below -2": below}))
    print_table("The lowest", pd.DataFrame({"difference": {str(k): v for k, v in found.nsmallest(10).items()}}))
