"""The `tfp-markov` command. It is installed as a package of its own, which loads TensorFlow only once it must."""

import gc
import importlib
import io
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from .arguments import parse
from .messages import UsageError, complain, explain


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit code: 0, 1 for bad data, 2 for bad usage, 130 if interrupted."""
    if argv is None:
        _own_process()
    arguments = None
    try:
        try:
            arguments = parse(argv)
            _run(arguments)
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    except BrokenPipeError:
        # The reader has gone, and Python would complain when it flushes once more on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if getattr(arguments, "traceback", False):
            raise
        complain(f"error: {explain(error)}")
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _own_process() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Leaving through an exception removes the drafts of the results.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _run(arguments: Namespace) -> None:
    with warnings.catch_warnings(action="ignore"):
        if "tfp_markov" not in sys.modules:
            # The import makes a million objects that live to the end. Collecting among them only costs time.
            gc.disable()
            importlib.import_module("tfp_markov")
            gc.freeze()
            gc.enable()
        from tfp_markov import FitWarning

        from . import fitting, saved

        warnings.simplefilter("default", FitWarning)
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {explain(message)}")
        getattr(fitting if arguments.command == "fit" else saved, arguments.command)(arguments)
