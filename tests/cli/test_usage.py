import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tfp_markov_cli.arguments import parse
from tfp_markov_cli.destination import drafting
from tfp_markov_cli.messages import MODELS, in_flags

import tfp_markov as tm
from tfp_markov import choice
from tfp_markov.files import replacing
from tfp_markov.models.schemes import HIGHER_ORDER


def test_help_and_usage_errors_load_nothing_heavy(prices):
    script = f"""
import sys
from tfp_markov_cli import main
calls = ["--help"], ["fit", "-h"], ["--version"], [], ["fit", "none.csv"], ["fit", {str(prices)!r}, "--model", "x"]
print([main(call) for call in calls], [name for name in ("tensorflow", "pandas", "numpy") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "[0, 0, 0, 2, 2, 2] []"


def test_the_real_command_is_quiet_even_if_its_reader_has_gone(results):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    reading, writing = os.pipe()
    os.close(reading)
    script = "import sys, tfp_markov_cli; sys.exit(tfp_markov_cli.main())"
    command = [sys.executable, "-c", script, "simulate", str(results)]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True, env=environment)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


def test_the_command_knows_every_model_and_reading_option(prices):
    assert {name: cls.__name__ for name, cls in choice.MODELS.items()} == MODELS
    assert all(parse(["fit", str(prices), "--density", name]).density == name for name in HIGHER_ORDER)
    assert set(inspect.signature(tm.read_csv).parameters) - {"path"} <= set(vars(parse(["fit", str(prices)])))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model black-sholes", "Did you mean black-scholes?"),
        ("--level 95", "not a probability"),
        ("--fix mu", "NAME=VALUE"),
        ("--separate", "needs --model"),
        ("--model black-scholes --constant kappa", "the parameters are mu, sigma"),
        ("--model black-scholes --constant mu --vary mu", "both name mu"),
        ("--model black-scholes --fix sigma=-1", "must be positive"),
        ("--model black-scholes --constant --period 7D", "none varies"),
        ("--model regression --density euler", "density"),
        ("--model black-scholes --before soon", "a date such as"),
    ],
)
def test_bad_usage_exits_with_2_and_writes_nothing(run, prices, flags, message):
    code, _, errors = run("fit", prices, *flags.split())
    assert code == 2 and message in errors and not os.listdir()


def test_a_bad_destination_is_refused_before_the_file_is_read(run):
    Path("curves.csv").write_text("no table")
    assert run("fit", "curves.csv", "--out", "curves.csv/results")[0] == 2
    code, _, errors = run("fit", "curves.csv", "--out", ".")
    assert code == 2 and "overwrite the input" in errors


def test_messages_name_flags_and_leave_quoted_names_alone():
    text = (
        "Set `date_format`, try noise=\"student\" or mu=Varying(), or use Regression. There is no column 'Regression'."
    )
    expected = "Set --date-format, try --noise student or --vary mu, or use --model regression."
    assert in_flags(text) == f"{expected} There is no column 'Regression'."


def test_two_results_cannot_share_a_file(run, prices):
    code, _, errors = run("forecast", prices, "--out", "p.png", "--plot", Path("p.png").resolve())
    assert code == 2 and "--out and --plot both name p.png" in errors


def test_a_private_result_stays_private(tmp_path):
    (path := tmp_path / "a.csv").touch(0o600)
    with drafting(tmp_path) as draft:
        (draft / "a.csv").write_text("command")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("command", 0o600)
    with replacing(path) as draft:
        draft.write_text("library")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("library", 0o600)
