"""Runs the Python blocks and the `tfp-markov` lines of each page, in order, in a scratch folder."""

import itertools
import re
import shlex
import shutil
from pathlib import Path

import pytest
from tfp_markov_cli import main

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


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if has_code(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
