"""Builds the models that the flags describe."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import tfp_markov as tm
from tfp_markov import choice
from tfp_markov.models.chain import MOST_STATES

from .messages import UsageError, in_flags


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
    model._bind_columns(data.columns)
    return model


def _roles(arguments: Namespace) -> dict[str, str]:
    """The flag that settles each named parameter's kind of curve."""
    flags = {
        "--constant": arguments.constant or [],
        "--linear": arguments.linear,
        "--fix": [name for name, _ in arguments.fix],
        "--vary": arguments.vary,
        "--period": [period.partition("=")[0] for period in arguments.period if "=" in period],
    }
    roles: dict[str, str] = {}
    for flag, names in flags.items():
        for name in names:
            if (other := roles.setdefault(name, flag)) != flag and other != "--vary":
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
    for name, default in model.parameter_curves.items():
        pooling = {"random_effect": name in arguments.random_effect or getattr(default, "random_effect", False)}
        varies = isinstance(default, tm.Varying) and arguments.constant != []
        role = roles.get(name, "--vary" if varies else None)
        if role == "--fix":
            curves[name] = dict(arguments.fix)[name]
        elif role in ("--vary", "--period"):
            parts = [period.rpartition("=") for period in arguments.period]
            periods = [_as_usage(data.axis.length, value=length) for owner, _, length in parts if owner in ("", name)]
            if periods or data.covariate_names or pooling["random_effect"] or not varies:
                inputs = [tm.STATE] * default.follows_state + data.covariate_names
                curves[name] = tm.Varying(period=periods or None, inputs=inputs, **pooling)
        elif role == "--linear":
            curves[name] = tm.Linear(**pooling)
        elif role or isinstance(default, tm.Varying) or pooling["random_effect"]:
            curves[name] = tm.Constant(**pooling)
    if (arguments.period or arguments.covariates) and not any(isinstance(c, tm.Varying) for c in curves.values()):
        raise UsageError("--period and --covariates act on varying parameters, and none varies. Name one with --vary.")
    return _as_usage(type(model), **_settings(model) | curves)
