"""The command's flags, and every check of them that needs no data."""

import argparse
import difflib
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from .destination import require_writable
from .messages import MODELS, UsageError

RESULTS = ("curves.csv", "summary.json", "fit.png", "model.keras", "model.data.csv", "report.html")
# One more, for a model with a hidden state.
STATES = "hidden_states.csv"
_NAMES: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
# The default number of paths, and their seed.
_PATHS = {"forecast": (10_000, 0), "scenarios": (1000, None), "simulate": (1, None), "backtest": (2000, 0)}
_EXAMPLES = """examples:
  tfp-markov fit prices.csv                          choose a model, and write ./results
  tfp-markov fit prices.csv --model black-scholes    a price with varying volatility
  tfp-markov forecast results --steps 20

exit codes: 0 done, 1 bad data or no fit, 2 bad usage, 130 interrupted"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\nSee '{self.prog} --help' for usage.\n")


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    arguments = _parser().parse_args(argv)
    inputs = [vars(arguments).get(name) for name in ("file", "saved", "against", "data", "future")]
    if arguments.command == "fit":
        if arguments.separate and not arguments.model:
            raise UsageError("--separate needs --model, which it fits to each column, or to each series of --id.")
        if arguments.separate and arguments.random_effect:
            raise UsageError("--random-effect ties the series together, and --separate fits each alone. Drop one.")
        # The columns of --by are read as covariates too, after those that have a smooth effect.
        columns = dict.fromkeys(entry.split("=", 1)[-1] for entry in arguments.by)
        arguments.smooth = [name for name in arguments.covariates if name not in columns]
        arguments.covariates = [*arguments.smooth, *columns]
        require_writable(arguments.out, (*RESULTS, STATES), inputs)
    elif arguments.command == "export":
        require_writable(arguments.out, (), inputs)
    elif arguments.command != "update":
        if arguments.saved.is_dir():
            _require_separate_use(arguments)
            inputs += [arguments.saved / "summary.json", *arguments.saved.glob("models/*")]
        outputs = list(filter(None, (arguments.out, vars(arguments).get("plot"))))
        if len({path.resolve() for path in outputs}) < len(outputs):
            raise UsageError(f"--out and --plot both name {outputs[0]}, so one would be lost. Give each its own file.")
        for path in outputs:
            require_writable(path.parent, [path.name], inputs)
    return arguments


def _require_separate_use(arguments: argparse.Namespace) -> None:
    if vars(arguments).get("plot"):
        raise UsageError(f"--plot draws one model. Name its file in {arguments.saved / 'models'}.")
    if (weights := vars(arguments).get("weights")) and (len(weights) > 1 or weights[0][0]):
        raise UsageError(
            "Separate fits know nothing of how the series move together, so they cannot weigh them. "
            "Fit the portfolio's columns as one model: with --values, and without --separate."
        )


def _parser() -> argparse.ArgumentParser:
    about = "Estimates how the parameters of a Markov model or an SDE change over time."
    parser = _Parser("tfp-markov", description=about, epilog=_EXAMPLES, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--version", action="version", version=f"tfp-markov {version('tfp-markov')}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands", metavar="COMMAND")

    def command(name: str, purpose: str) -> Any:
        own = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if name != "fit":
            own.add_argument("saved", metavar="MODEL", type=_saved, help="a model.keras, or a folder that fit wrote")
        if name in ("fit", "forecast", "backtest"):
            own.add_argument("--level", type=_level, default=0.95, help="of bands and intervals (default: 0.95)")
        if name in ("forecast", "backtest"):
            units = "a portfolio: the units held of each column, negative if short"
            own.add_argument("--weights", **_NAMES, type=_weight, metavar="[NAME=]N", help=units)
            money = "use relative changes, so that weights are money or percent of capital"
            own.add_argument("--returns", action="store_true", help=money)
        if name in _PATHS:
            paths, seed = _PATHS[name]
            own.add_argument("--paths", type=_count, default=paths, metavar="N", help=f"how many (default: {paths})")
            own.add_argument("--seed", type=_seed, default=seed, metavar="N", help="the same seed gives the same paths")
        if name in ("forecast", "scenarios"):
            own.add_argument("--data", type=_file, metavar="FILE", help="start from the end of this file")
        if name in ("forecast", "scenarios", "simulate"):
            own.add_argument("--steps", type=_count, default=20, metavar="N", help="steps ahead (default: 20)")
            own.add_argument("--future", type=_file, metavar="FILE", help="a CSV file of covariates, a row per step")
            own.add_argument("--out", type=Path, metavar="FILE", help="the CSV file (default: standard output)")
        own.add_argument("--traceback", action="store_true", help="show where an error came from")
        return own

    fit = command("fit", "fit a model to a file, and write curves, a summary and a report")
    fit.add_argument("file", metavar="FILE", type=_file, help="text (also compressed), Excel or Parquet")
    fit.add_argument("--out", type=Path, default=Path("results"), metavar="DIR", help="the folder (default: results)")
    _add_model(fit.add_argument_group("the model").add_argument)
    _add_reading(fit, timing=True)

    forecast = command("forecast", "forecast from a saved model, with value at risk and expected shortfall")
    forecast.add_argument("--plot", type=Path, metavar="FILE", help="also draw a fan chart (.png, .svg or .pdf)")
    _add_reading(forecast)

    _add_reading(command("scenarios", "write the paths that a forecast summarises"))

    update = command("update", "take newer rows into a saved model, with no refit")
    update.add_argument(
        "data",
        metavar="FILE",
        type=_file,
        help="new rows, and any corrections of recent ones",
    )
    _add_reading(update)

    simulate = command("simulate", "draw paths from a saved model, on from the end of its data")
    simulate.add_argument("--start", type=_number, nargs="+", metavar="X", help="(default: the last values)")
    simulate.add_argument("--replay", action="store_true", help="simulate the fitted times, from the first values")
    simulate.add_argument("--parameter-uncertainty", action="store_true", help="with --replay, draw each path's curves")

    backtest = command("backtest", "score a saved model's forecasts on later data")
    backtest.add_argument("data", metavar="FILE", type=_file, help="data that go on after the fitted period")
    backtest.add_argument("--out", type=Path, metavar="FILE", help="also write each step's scores as CSV")
    backtest.add_argument(
        "--horizon", type=_count, nargs="+", default=[1], metavar="N", help="steps ahead (default: 1)"
    )
    backtest.add_argument("--every", type=_count, default=1, metavar="N", help="forecast only at every Nth step")
    backtest.add_argument("--refit", type=_interval, metavar="N", help="fit again after so many steps, or as in 1year")
    backtest.add_argument("--against", type=_saved, metavar="MODEL", help="test whether this other model does better")
    _add_reading(backtest)

    export = command("export", "write a saved model as a SavedModel that needs only TensorFlow")
    export.add_argument("--out", type=Path, default=Path("exported"), metavar="DIR", help="(default: exported)")
    return parser


def _add_model(add: Any) -> None:
    add("--model", type=_model, metavar="NAME", help=f"one of {', '.join(MODELS)} (default: the best by evidence)")
    add("--noise", choices=("normal", "student", "skew-student"), help="its tails (default: the best by evidence)")
    add(
        "--density",
        choices=("exact", "moments", "euler", "milstein", "kessler", "shoji-ozaki", "matched"),
        help="of an SDE's step",
    )
    add("--constant", nargs="*", action="extend", metavar="NAME", help="parameters that do not vary; alone, all")
    add("--vary", **_NAMES, metavar="NAME", help="parameters that vary (by default sigma, and all of a regression)")
    add("--linear", **_NAMES, metavar="NAME", help="parameters that follow a straight line")
    add("--fix", **_NAMES, type=_fixed, metavar="NAME=VALUE", help="parameters that are known, as in mu=0")
    add("--period", **_NAMES, metavar="[NAME=]LENGTH", help="known seasons, as in 7D or mu=year; else they are found")
    add("--by", **_NAMES, metavar="[NAME=]COL", help="columns with a coefficient that varies; by default in the mean")
    add("--changes", **_NAMES, metavar="[NAME=]TIME", help="known times of a step, as in sigma=2020-03-09")
    add("--random-effect", **_NAMES, metavar="NAME", help="parameters whose level differs from series to series")
    noise = "the standard deviation of measurement error; alone, it is learned"
    add("--observation-noise", nargs="?", const=True, type=_number, metavar="SD", help=noise)
    add("--option", **_NAMES, type=_option, metavar="NAME=N", help="a model's setting, as in order=2 or states=1,2,3")
    add("--separate", action="store_true", help="fit each column, or each series of --id, alone")


def _add_reading(parser: argparse.ArgumentParser, timing: bool = False) -> None:
    add = parser.add_argument_group("the data").add_argument
    add("--time", **_NAMES, metavar="COL", help="the column of times, or several such as a date and a time of day")
    add("--values", **_NAMES, metavar="COL", help="the columns of values")
    add("--id", metavar="COL", help="the column that tells several series apart")
    add("--since", metavar="TIME", help="use only rows at or after this time")
    add("--before", metavar="TIME", help="use only rows before this time")
    if timing:
        add("--covariates", **_NAMES, metavar="COL", help="columns that the varying parameters depend on")
        add("--unit", help="of time: second, minute, hour, day, week, month or year")
        add(
            "--clock",
            choices=("calendar", "trading", "open"),
            help="calendar counts closed hours and days like open ones",
        )
    add = parser.add_argument_group("where the file is ambiguous").add_argument
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="whether 03/04/2020 is in April")
    add(
        "--date-format",
        metavar="FORMAT",
        help="such as %%d.%%m.%%y; or excel, unix, unix-ms, unix-us, unix-ns or number",
    )
    add("--timezone", metavar="ZONE", help="of local times, such as Europe/Paris")
    add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma")
    add("--missing", **_NAMES, metavar="TEXT", help="cells that stand for a missing value, such as -999; or none")
    add("--separator", metavar="CHAR", help="one character, tab or space")
    add("--encoding", metavar="NAME", help="such as cp1251")
    add("--sheet", metavar="NAME", help="of a workbook")


def _file(text: str) -> Path:
    path = Path(text).expanduser()
    if not path.exists() or path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder" if path.exists() else f"there is no file {text}")
    return path


def _saved(text: str) -> Path:
    """A model's file, or a folder of separate fits. Where a folder has both, its summary is that of the later run."""
    folder = Path(text).expanduser()
    with suppress(OSError, ValueError, TypeError):
        if (folder / "models").is_dir() and "errors" in json.loads((folder / "summary.json").read_bytes()):
            return folder
    return _file(str(folder / "model.keras") if folder.is_dir() else text)


def _model(text: str) -> str:
    spellings = {spelling.lower(): name for name, cls in MODELS.items() for spelling in (name, cls)}
    if name := spellings.get(text.lower().replace("_", "-")):
        return name
    hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(text.lower(), MODELS, 1))
    raise argparse.ArgumentTypeError(f"there is no model {text!r}.{hint}\nThe models are {', '.join(MODELS)}.")


def _checked(kind: type, need: str, allows: Any) -> Any:
    def convert(text: str) -> Any:
        try:
            if allows(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {need}")

    return convert


_number = _checked(float, "a number", math.isfinite)
_level = _checked(float, "a probability such as 0.95", lambda value: 0 < value < 1)
_count = _checked(int, "a whole number of at least 1", lambda value: value >= 1)
_seed = _checked(int, "a whole number of at least 0", lambda value: value >= 0)


def _weight(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    return name, _number(value)


def _interval(text: str) -> int | str:
    return _count(text) if text.lstrip("-").isdigit() else text


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _fixed(text: str) -> tuple[str, Any]:
    name, value = _assignment(text)
    return name, [_number(part) for part in value.split(",")] if "," in value else _number(value)


def _option(text: str) -> tuple[str, Any]:
    name, value = _assignment(text)
    return _fixed(text) if "," in value else (name, _count(value))
