"""Coverage of the 95% interval for a constant kappa, and the bias of its estimates. Prints a Markdown table."""

import argparse
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

import tfp_markov as tm
from tfp_markov.summary.reversion import median_unbiased


@dataclass
class Design:
    kappa: float = 1.0
    model: type = tm.OrnsteinUhlenbeck
    years: float = 5.0
    per_year: int = 252
    mu: float = 0.05
    sigma: object = 0.02
    # The distance of the first value from mu, or None for a draw from the stationary law.
    start: float | None = None
    series: int = 1
    uneven: bool = False
    fit: dict = field(default_factory=lambda: {"sigma": tm.Constant()})


DESIGNS = {
    "OU, kappa 1, five years daily": Design(),
    "starting at mu": Design(start=0.0),
    "starting 5 sd from mu": Design(start=0.07),
    "mu fixed": Design(fit={"sigma": tm.Constant(), "mu": 0.05}),
    "mu linear": Design(fit={"sigma": tm.Constant(), "mu": tm.Linear()}),
    "kappa 0.1": Design(kappa=0.1),
    "kappa 20": Design(kappa=20.0),
    "kappa 2, 15 years quarterly": Design(kappa=2.0, years=15, per_year=4),
    "uneven steps": Design(uneven=True),
    "4 series of one year": Design(series=4, years=1),
    "30 series of one year, monthly": Design(series=30, years=1, per_year=12),
    "default fit, sigma flat": Design(fit={}),
    "default fit, sigma varies": Design(sigma=lambda t: 0.02 * np.exp(0.7 * np.sin(1.5 * t)), fit={}),
    "CIR": Design(model=tm.CoxIngersollRoss, sigma=0.1),
    "CIR at the Feller limit": Design(model=tm.CoxIngersollRoss, sigma=0.316),
    "exponential OU": Design(model=tm.ExponentialOrnsteinUhlenbeck, sigma=0.3),
}


def measure(design: Design, paths: int, seed: int) -> list[str]:
    random = np.random.default_rng(seed)
    size, count = round(design.years * design.per_year), paths * design.series
    t = np.append(0, np.cumsum(random.exponential(size=size) if design.uneven else np.ones(size))) / design.per_year
    truth = design.model(design.kappa, design.mu, design.sigma)
    if design.start is None:
        settled = design.model(design.kappa, design.mu, design.sigma(0) if callable(design.sigma) else design.sigma)
        x0 = settled.simulate([0, 20 / design.kappa], design.mu, count, seed)[:, -1]
    else:
        x0 = np.full(count, design.mu + design.start)
    ids = np.repeat(np.arange(design.series), len(t)) if design.series > 1 else None
    rows = []
    for x in tqdm(truth.simulate(t, x0[:, None], count, seed + 1).reshape(paths, -1), leave=False, disable=None):
        model = design.model(**design.fit)
        try:
            model.fit(tm.Trajectory(np.tile(t, design.series), x, id=ids), verbose=0)
        except tm.FitError:
            continue
        bands = model._band("kappa", t[:1], 0.95), model.parameter_curves["kappa"].band(t[:1], 0.95)
        covered = [lower.item() <= design.kappa <= upper.item() for _, lower, upper in bands]
        rows.append([*covered, bands[0][0].item(), median_unbiased(model)])
    coverage, medians = np.mean(rows, axis=0)[:2], np.median(rows, axis=0)[2:]
    return [str(len(rows)), *(f"{share:.1%}" for share in coverage), *(f"{median:.2f}" for median in medians)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, default=1000)
    parser.add_argument("--only", default="", help="run the designs whose name holds this text")
    arguments = parser.parse_args()
    print("| Design | Paths | Coverage | Laplace coverage | Median estimate | Median of median-unbiased |")
    print("|---" * 6 + "|")
    for number, (name, design) in enumerate(DESIGNS.items()):
        if arguments.only in name:
            print("|", " | ".join([name, *measure(design, arguments.paths, 2 * number)]), "|", flush=True)
