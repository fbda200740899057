"""Runs the code of each page, follows its links, and holds the reference to the public names."""

import ast
import inspect
import itertools
import re
import shlex
import shutil
from annotationlib import Format
from pathlib import Path

import keras
import pytest
from tfp_markov_cli import main

import tfp_markov as tm
from tfp_markov.choice import MODELS, Comparison
from tfp_markov.fitting.report import FitReport
from tfp_markov.many import Fits
from tfp_markov.summary.diagnostics import Diagnosis
from tfp_markov.summary.endpoints import Endpoints
from tfp_markov.summary.stability import Stability
from tfp_markov.summary.summary import Summary

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHELLS = ("sh", "bash", "shell", "console")


def commands(script):
    """The arguments of each call of the command, up to a pipe or a redirection."""
    for line in re.split(r"\n|&&", script.replace("\\\n", " ")):
        if re.match(r"\s*(\$ )?(\S*/)?tfp-markov\s", line):
            words = shlex.split(line.strip().removeprefix("$ "), comments=True)[1:]
            yield list(itertools.takewhile(lambda word: word not in ("|", ">"), words))


def has_code(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return any(language == "python" or (language in SHELLS and any(commands(code))) for language, code in blocks)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", list(filter(has_code, PAGES)), ids=lambda page: page.name)
def test_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            # Blank lines in front make a traceback give the page's own line numbers.
            exec(compile("\n" * text.count("\n", 0, block.start(2)) + code, str(page), "exec"), namespace)
        for arguments in commands(code) if language in SHELLS else ():
            assert main(arguments) == 0, f"tfp-markov {shlex.join(arguments)}"


def test_commands_are_found_in_a_script():
    script = "pip install . && .venv/bin/tfp-markov fit 'a b.csv' \\\n  --out c  # note\n$ tfp-markov forecast c | head"
    assert list(commands(script)) == [["fit", "a b.csv", "--out", "c"], ["forecast", "c"]]


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


# The reference writes each entry as `owner.name` or `owner.name(arguments)`.
ENTRIES = re.findall(r"`([a-z]+)\.([\w.]+)(\(.*?\))?`", (ROOT / "docs" / "reference.md").read_text("utf-8"))
RESULTS = {
    "summary": Summary,
    "report": FitReport,
    "comparison": Comparison,
    "diagnosis": Diagnosis,
    "fits": Fits,
    "endpoints": Endpoints,
    "stability": Stability,
}
# Members and arguments without an underscore that only the package itself uses.
INTERNAL = {
    "model": "axis bridges_gaps built_in depth exact_needs_normal_noise has_memory is_hidden noisy remedy stages ",
    "data": "blank_covariates blank_times blanks by_default_in covariates_in_blanks dropping from_arrays given_clock "
    "has_gaps is_unit_open "
    "codes has_time id_at in_order matrix on outline overview series_rows skipped to_arrays with_blanks_of",
    "diagnosis": "flaws",
    "Trajectory": "lines first_row",
    "export": "format verbose",
    "forecast": "_first_series",
}


def members(kind):
    """The public names that the package's own classes give to `kind`."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("tfp_markov")]
    names = {name for base in own for name in [*vars(base), *inspect.get_annotations(base, format=Format.STRING)]}
    names |= set(kind.__static_attributes__ if kind in RESULTS.values() else ())
    return {name for name in names - {"sections"} if not name.startswith("_")}


def test_reference_has_every_public_name():
    public = {owner: members(kind) for owner, kind in (RESULTS | {"data": tm.Trajectory}).items()}
    public["tm"] = {name for name, value in vars(tm).items() if name[0] != "_" and not inspect.ismodule(value)}
    public["model"] = set().union(*map(members, MODELS.values())) - {*dir(keras.Model), "optimizer"}
    listed = {f"{'model' if owner == 'self' else owner}.{name}" for owner, name, _ in ENTRIES}
    listed |= {f"{owner}.{name}" for owner, names in INTERNAL.items() for name in names.split()}
    missing = {f"{owner}.{name}" for owner, names in public.items() for name in names} - listed
    assert not missing


def test_reference_has_only_real_names_and_their_arguments():
    models = [tm.BrownianMotion(), tm.Regression(), tm.MarkovChain(), tm.SIR()]
    owners = {"tm": [tm], "model": models, "self": [tm.CoxIngersollRoss()], "data": [tm.Trajectory([0, 1], [1, 2])]}
    for owner, name, arguments in ENTRIES:
        if owner in RESULTS and not arguments:
            assert name in members(RESULTS[owner]), f"{owner}.{name}"
            continue
        found = owners.get(owner) or [RESULTS[owner]]
        for part in name.split("."):
            found = [getattr(one, part) for one in found if hasattr(one, part)]
        assert found, f"{owner}.{name}"
        if arguments:
            call = ast.parse("f" + arguments, mode="eval").body
            written = {one.id: inspect.Parameter.empty for one in call.args if isinstance(one, ast.Name)}
            written |= {one.arg: ast.literal_eval(one.value) for one in call.keywords}
            assert list(written.items()) == defaults(found[0], name)[: len(written) if "..." in arguments else None]


def defaults(function, name):
    hidden = ["self", *INTERNAL.get(name, "").split()]
    signature = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    return [(one.name, one.default) for one in signature if one.name not in hidden and one.kind != one.VAR_KEYWORD]


def test_tables_of_models_give_their_parameters_and_which_vary():
    rows = dict(
        re.findall(r"^\| `(\w+)` \|.*?\| (.*?) \|", (ROOT / "docs" / "models.md").read_text("utf-8"), re.MULTILINE)
    )
    for family in set(MODELS.values()) - {tm.SIR, tm.SEIR}:
        curves = {name: curve for name, curve in family().parameter_curves.items() if name != "correlation"}
        names = [f"**{name}**" if isinstance(curve, tm.Varying) else name for name, curve in curves.items()]
        assert rows[family.__name__] == ", ".join(names)
