"""Turns the library's messages, which name Python arguments, into the command's, which name flags."""

import re
import sys

# The classes behind the names of `--model`. They are listed here because importing them takes seconds.
MODELS = {
    "brownian-motion": "BrownianMotion",
    "black-scholes": "BlackScholes",
    "diffusion": "Diffusion",
    "ornstein-uhlenbeck": "OrnsteinUhlenbeck",
    "threshold-diffusion": "ThresholdDiffusion",
    "cox-ingersoll-ross": "CoxIngersollRoss",
    "cev": "CEV",
    "ckls": "CKLS",
    "three-halves": "ThreeHalves",
    "exponential-ornstein-uhlenbeck": "ExponentialOrnsteinUhlenbeck",
    "integrated-ornstein-uhlenbeck": "IntegratedOrnsteinUhlenbeck",
    "logistic-growth": "LogisticGrowth",
    "jacobi": "Jacobi",
    "pearson": "Pearson",
    "merton-jump-diffusion": "MertonJumpDiffusion",
    "ornstein-uhlenbeck-jumps": "OrnsteinUhlenbeckJumps",
    "autoregression": "Autoregression",
    "poisson-process": "PoissonProcess",
    "negative-binomial-process": "NegativeBinomialProcess",
    "sir": "SIR",
    "seir": "SEIR",
    "markov-chain": "MarkovChain",
    "regression": "Regression",
}

_OPTIONS = "time|values|id|covariates|unit|clock|date_format|timezone|decimal|missing|separator|encoding|sheet"
_REWORDINGS = {
    r"Set `dayfirst` to true or false": "Add --dayfirst or --no-dayfirst",
    rf"`({_OPTIONS})`": lambda match: "--" + match[1].replace("_", "-"),
    r"""`?\b(noise|density|clock|unit)=["']([\w-]+)["']`?""": r"--\1 \2",
    r"`?\bobservation_noise=(tm\.)?Constant\(\)`?": "--observation-noise",
    r"`?\b(tm\.)?Varying\(period=[^)]*\)`?": "--period",
    r"`?\b(tm\.)?Varying\(inputs=[^)]*\)`?": "--covariates",
    r"\b(\w+)=tm\.Constant\(random_effect=True\)": r"--constant \1 --random-effect \1",
    r"\blogarithmic=True": "--option logarithmic=1",
    r"\bwith (order=\d+)": r"--option \1",
    r"`?\b(\w+)=(tm\.)?Constant\(\)`?": r"--constant \1",
    r"`?\b(\w+)=(tm\.)?Varying\(\)`?": r"--vary \1",
    r"\bstates=\[\.\.\.\]": "--option states=A,B,...",
    r"`?\bcovariates=`?": "--future",
    r"`update` or as the data": "`tfp-markov update` or as --data",
    r"\bfit_many\b": "--separate",
    r"only the later rows": "only the later rows, as with --since",
    r"(?<=Use )Constant\(\)": "--constant",
    r"as in model\.fit\(data\[:1000\]\)": "with --before",
    r"\b(tm\.)?(Varying|Constant)\(\)": lambda match: match[2].lower(),
    **{rf"""(?<![\w'"/-])(tm\.)?{cls}(?![\w'"/]|\.\w)""": f"--model {name}" for name, cls in MODELS.items()},
}


class UsageError(ValueError):
    """The flags ask for something that does not exist, or contradict each other."""


def in_flags(text: str) -> str:
    for pattern, replacement in _REWORDINGS.items():
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return text


def explain(problem: object) -> str:
    if isinstance(problem, OSError) and problem.strerror:
        return f"{problem.filename}: {problem.strerror}." if problem.filename else f"{problem.strerror}."
    if isinstance(problem, UsageError):
        return str(problem)
    if isinstance(problem, MemoryError):
        return "The machine ran out of memory. Use fewer rows, paths or steps."
    if isinstance(problem, ValueError | Warning | str):
        return in_flags(str(problem))
    return f"Unexpected {type(problem).__name__}: {problem}\nRun again with --traceback to see where it came from."


def complain(text: str) -> None:
    # A cell quoted from a file must not steer the terminal.
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.splitlines())
    print("tfp-markov:", "\n".join(lines), file=sys.stderr)
