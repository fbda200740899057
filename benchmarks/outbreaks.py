"""Outbreaks: the reproduction number of `tm.SIR` beside EpiEstim's, on simulated epidemics and on real ones."""

import argparse
import io
import os
import subprocess
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
from accuracy import print_table, rmse

DAYS, POPULATION, GAMMA, REPORTED, SIZE, INFECTED = 150, 1_000_000, 0.2, 0.3, 50, 100
# The simulator's steps in a day.
PIECES = 20
# EpiEstim's first weekly window ends on day 7, and needs a generation before it. Both are scored on these days.
SCORED = slice(14, DAYS - 4)
CHANGES = (40, 90)
CONTACT: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "waves": lambda t: 0.26 + 0.08 * np.sin(2 * np.pi * t / 60),
    "two sudden changes": lambda t: np.select([t < CHANGES[0], t < CHANGES[1]], [0.34, 0.16], 0.28),
    "a gradual fall": lambda t: 0.17 + 0.17 / (1 + np.exp((t - 50) / 12)),
}
WEEKDAYS = np.array([1.3, 1.2, 1.1, 1.1, 1.0, 0.7, 0.6])
# Weekly windows under EpiEstim's default prior, each placed at its middle day.
ESTIMATE = """
centred <- function(cases, serial) {
  r <- suppressWarnings(suppressMessages(EpiEstim::estimate_R(
    cases, method = "non_parametric_si", config = EpiEstim::make_config(list(si_distr = serial)))))$R
  r[match(seq_along(cases), r$t_end - 3), c("Mean(R)", "Quantile.0.025(R)", "Quantile.0.975(R)")]
}
show <- function(table) write.table(table, row.names = FALSE, col.names = FALSE)
"""


def run_r(script: str, numbers: str = "") -> np.ndarray:
    command, env = ["Rscript", "-e", ESTIMATE + script], os.environ | {"TZ": "UTC"}
    done = subprocess.run(command, input=numbers, env=env, capture_output=True, text=True, check=True)
    return np.genfromtxt(io.StringIO(done.stdout))


def outbreak(contact: Callable[[np.ndarray], np.ndarray], seed: int, weekly: bool) -> tuple[np.ndarray, np.ndarray]:
    """The cases reported for the day that ends at each time 0, 1, ..., and the share that is susceptible then."""
    rng, susceptible, infected = np.random.default_rng(seed), POPULATION - INFECTED, INFECTED
    left, new = np.zeros(DAYS), np.zeros(DAYS)
    for day in range(DAYS):
        for beta in contact(day - 1 + (np.arange(PIECES) + 0.5) / PIECES):
            caught = rng.binomial(susceptible, beta * infected / POPULATION / PIECES)
            infected += caught - rng.binomial(infected, GAMMA / PIECES)
            susceptible, new[day] = susceptible - caught, new[day] + caught
        left[day] = susceptible / POPULATION
    mean = REPORTED * new * (WEEKDAYS[np.arange(DAYS) % 7] if weekly else 1.0)
    return rng.negative_binomial(SIZE, SIZE / (SIZE + mean)).astype(float), left


def epiestim(cases: list[np.ndarray]) -> np.ndarray:
    """(outbreaks, days, 3). Its serial interval is the geometric law with the epidemic's own mean, 1 / gamma."""
    serial = np.append(0.0, GAMMA * (1 - GAMMA) ** np.arange(100))
    lines = "\n".join(" ".join(map(str, row)) for row in (serial / serial.sum(), *cases))
    script = 'rows <- lapply(strsplit(readLines("stdin"), " "), as.numeric)\n'
    return run_r(script + "for (cases in rows[-1]) show(centred(cases, rows[[1]]))", lines).reshape(-1, DAYS, 3)


def scores(band: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    (estimate, lower, upper), truth = band[SCORED].T, truth[SCORED]
    return rmse(estimate, truth), float(np.mean((lower <= truth) & (truth <= upper)))


def simulated(options: argparse.Namespace) -> None:
    """The error and coverage of beta / gamma. EpiEstim's R is divided by the true susceptible share to give that."""
    import tfp_markov as tm

    t, rows, misses, seconds = np.arange(float(DAYS)), [], [], []
    for name, contact in CONTACT.items():
        runs = [outbreak(contact, options.first_seed + k, options.weekdays) for k in range(options.seeds)]
        for (cases, left), theirs in zip(runs, epiestim([cases for cases, _ in runs])):
            start, model = time.process_time(), tm.SIR(gamma=GAMMA, reported=REPORTED, population=POPULATION)
            model.fit(t, cases, verbose=0)
            seconds.append(time.process_time() - start)
            ours = scores(model.curves()["beta"].to_numpy() / GAMMA, contact(t) / GAMMA)
            # A day's cases tell of the middle of that day.
            rows.append((name, *ours, *scores(theirs / left[:, None], contact(t - 0.5) / GAMMA)))
            if name == "two sudden changes":
                found = model.summary().to_dict()["curves"]["beta"]["findings"]
                times = np.array(
                    [np.inf, *(one["time"] for one in found if one["kind"] in ("step", "ramp", "decay", "rise"))]
                )
                misses += [np.abs(times - change).min() for change in CHANGES]
    table = pd.DataFrame(rows, columns=["contact", "error", "covered", "EpiEstim's error", "EpiEstim covered"])
    table = table.groupby("contact", sort=False).mean()
    table["ratio"] = table["error"] / table["EpiEstim's error"]
    print_table(f"beta / gamma, {options.seeds} outbreaks each", table)
    print(f"Ratio, as a geometric mean: {np.exp(np.log(table['ratio']).mean()):.2f}")
    print(f"Changes dated to within two days: {np.sum(np.less_equal(misses, 2))} of {len(misses)}")
    print(
        f"CPU seconds: {seconds[0]:.1f} for the first fit, and a median of {np.median(seconds[1:]):.1f} for the others"
    )


def real(options: argparse.Namespace) -> None:
    """Two of EpiEstim's outbreaks, by an `SEIR` with the mean of their serial interval in two equal stages."""
    import tfp_markov as tm

    rows = {}
    for name in ("Flu1918", "SARS2003"):
        script = f'data({name}, package = "EpiEstim"); cases <- {name}$incidence; serial <- {name}$si_distr\n'
        found = run_r(script + "show(cbind(cases, sum(serial * (seq_along(serial) - 1)), centred(cases, serial)))")
        cases, rate, theirs = found[:, 0], 2 / found[0, 1], found[:, 2:]
        model = tm.SEIR(sigma=rate, gamma=rate)
        model.fit(np.arange(len(cases)), cases, verbose=0)
        ours = model.reproduction_number().to_numpy()
        # EpiEstim dates an infection by its onset, one latent stage later. Its prior rules where cases are few.
        ours = np.transpose([np.interp(np.arange(len(cases)) - 1 / rate, range(len(cases)), own) for own in ours.T])
        kept = theirs[:, 2] < 2 * theirs[:, 1]
        ours, theirs = ours[kept], theirs[kept]
        rows[name] = {
            "days": kept.sum(),
            "correlation": np.corrcoef(np.log(ours[:, 0]), np.log(theirs[:, 0]))[0, 1],
            "median difference": np.median(np.abs(ours[:, 0] / theirs[:, 0] - 1)),
            "bands overlap": np.mean((ours[:, 1] <= theirs[:, 2]) & (theirs[:, 1] <= ours[:, 2])),
        }
    print_table("R(t) beside EpiEstim's, where its band spans less than a factor of 2", pd.DataFrame(rows).T, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=("simulated", "real"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--weekdays", action="store_true", help="report more early in the week than at its end")
    options = parser.parse_args()
    {"simulated": simulated, "real": real}[options.study](options)


if __name__ == "__main__":
    main()
