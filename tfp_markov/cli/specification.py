"""Builds the models that the flags describe."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import tfp_markov as tm
from tfp_markov import choice
from tfp_markov.interface import with_role
from tfp_markov.limits import MOST_STATES, check_columns

from .messages import UsageError, in_flags

# The flags that add something to a varying parameter. Their entries may start with its name.
_ADDING = ("--period", "--changes", "--by")


def in_usual_unit(arguments: Namespace, data: tm.Trajectory) -> tm.Trajectory:
    """The data as the named model will take them, since flags such as `--period` are read on their axis."""
    return data.by_default_in(choice.MODELS[arguments.model].usual_unit) if arguments.model else data


def named_model(arguments: Namespace, data: tm.Trajectory, noise: str | None = None) -> Any:
    """The model of `--model`, with this `noise` unless `--noise` is given."""
    family, own = choice.MODELS[arguments.model], dict[str, Any]({"noise": noise} if noise else {})
    if family is tm.MarkovChain and 2 <= len(states := np.unique(data.x)) <= MOST_STATES:
        own["states"] = states.tolist()
    model = _plain(family, own, arguments, data)
    _require_known(arguments, [model])
    return _with_curves(model, arguments, data)


def named_models(arguments: Namespace, data: tm.Trajectory) -> list[Any]:
    """The model of `--model` with each kind of noise that the flags leave open."""
    models, refusals = [], []
    for noise in (None,) if arguments.noise else (None, "student", "skew-student"):
        try:
            models.append(named_model(arguments, data, noise))
        except UsageError as refusal:
            refusals.append(refusal)
    if not models:
        raise refusals[0]
    return models


def adapter(arguments: Namespace, data: tm.Trajectory) -> Callable[[Any], Any]:
    """Gives a model the flags, or None if it does not take them. A parameter's flag acts on those that have it."""

    def plain(model: Any) -> Any:
        with suppress(UsageError):
            return _plain(type(model), _settings(model), arguments, data)

    def adapted(model: Any) -> Any:
        with suppress(UsageError):
            return None if (model := plain(model)) is None else _with_curves(model, arguments, data)

    starts = [model for model in map(plain, choice.candidates(data)) if model is not None]
    if not starts:
        raise UsageError("No model that suits these data takes these flags. Name one with --model.")
    _require_known(arguments, starts)
    if all(adapted(model) is None for model in starts):
        _with_curves(starts[0], arguments, data)  # for its refusal
    return adapted


def _settings(model: Any) -> dict[str, Any]:
    return dict(zip(model.parameters, model.recipe.positional)) | model.recipe.named


def _as_usage(function: Any, /, **settings: Any) -> Any:
    """Calls a function whose arguments all come from flags, so that its refusal is one of usage."""
    try:
        return function(**settings)
    except (tm.InputError, TypeError) as error:
        raise UsageError(in_flags(str(error))) from None


def _plain(family: type, own: dict[str, Any], arguments: Namespace, data: tm.Trajectory) -> Any:
    """A model with the flags' options and the data's columns, which decide what parameters it has."""
    noise = tm.Constant() if arguments.observation_noise is True else arguments.observation_noise
    options = {"noise": arguments.noise, "density": arguments.density, "observation_noise": noise}
    given = {name: value for name, value in options.items() if value is not None}
    model = _as_usage(family, **own | given | dict(arguments.option))
    check_columns(data.dimension)
    model._bind_columns(data.columns)
    return model


def _entries(arguments: Namespace, flag: str) -> list[str]:
    return vars(arguments)[flag.removeprefix("--")]


def _values(arguments: Namespace, flag: str, name: str, by_default: bool = True) -> list[str]:
    """What a flag gives the parameter `name`: its own entries, and `by_default` those that name none."""
    parts = (entry.split("=", 1) for entry in _entries(arguments, flag))
    return [value for *owner, value in parts if owner == [name] or by_default and not owner]


def _time(text: str, data: tm.Trajectory) -> float | str:
    try:
        return text if data.axis.dated else float(text)
    except ValueError:
        raise UsageError(f"--changes takes a number for this file, but got {text!r}.") from None


def _roles(arguments: Namespace) -> dict[str, str]:
    """The flag that settles each named parameter's kind of curve."""
    flags = {
        "--constant": arguments.constant or [],
        "--linear": arguments.linear,
        "--fix": [name for name, _ in arguments.fix],
        "--vary": arguments.vary,
        **{flag: [entry.partition("=")[0] for entry in _entries(arguments, flag) if "=" in entry] for flag in _ADDING},
    }
    roles: dict[str, str] = {}
    for flag, names in flags.items():
        for name in names:
            if (other := roles.setdefault(name, flag)) != flag and other not in ("--vary", *_ADDING):
                raise UsageError(f"{other} and {flag} both name {name}. Drop one.")
    if both := [name for name in arguments.random_effect if roles.get(name) == "--fix"]:
        raise UsageError(f"--fix and --random-effect both name {both[0]}. Drop one.")
    return roles


def _require_known(arguments: Namespace, models: list[Any]) -> None:
    known = list(dict.fromkeys(name for model in models for name in model.parameters))
    for name, flag in (_roles(arguments) | dict.fromkeys(arguments.random_effect, "--random-effect")).items():
        if name not in known:
            raise UsageError(f"{flag} names {name!r}, but the parameters are {', '.join(known)}.")
    if arguments.random_effect and not arguments.id:
        raise UsageError("--random-effect needs --id, the column that tells the series apart.")


def _with_curves(model: Any, arguments: Namespace, data: tm.Trajectory) -> Any:
    roles, curves = _roles(arguments), {}
    columns, mean = dict(zip(arguments.covariates, data.covariate_names)), with_role(model, "level", "drift")[:1]
    if _values(arguments, "--by", "") and not (mean and roles.setdefault(mean[0], "--by") in ("--vary", *_ADDING)):
        raise UsageError("--by acts on a level or a drift that may vary, and there is none. Name one, as in sigma=COL.")
    for name, default in model.parameter_curves.items():
        pooling = {"random_effect": name in arguments.random_effect or getattr(default, "random_effect", False)}
        varies = isinstance(default, tm.Varying) and arguments.constant != []
        role = roles.get(name, "--vary" if varies else None)
        if role == "--fix":
            curves[name] = dict(arguments.fix)[name]
        elif role in ("--vary", *_ADDING):
            added: dict[str, list[Any]] = {
                "period": [_as_usage(data.axis.length, value=text) for text in _values(arguments, "--period", name)],
                "changes": [_time(text, data) for text in _values(arguments, "--changes", name)],
                "by": [columns[text] for text in _values(arguments, "--by", name, name in mean)],
                "inputs": data.covariate_names[: len(arguments.smooth)],
            }
            if any(added.values()) or pooling["random_effect"] or not varies:
                added["inputs"] = [tm.STATE] * default.follows_state + added["inputs"]
                curves[name] = _as_usage(tm.Varying, **added, **pooling)
        elif role == "--linear":
            curves[name] = tm.Linear(**pooling)
        elif role or isinstance(default, tm.Varying) or pooling["random_effect"]:
            curves[name] = tm.Constant(**pooling)
    adds = arguments.period or arguments.changes or arguments.covariates
    if adds and not any(isinstance(curve, tm.Varying) for curve in curves.values()):
        raise UsageError(
            "--changes, --period and --covariates act on varying parameters, and none varies. Name one with --vary."
        )
    return _as_usage(type(model), **_settings(model) | curves)
