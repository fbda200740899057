"""Lists the packages. All else is in setup.cfg."""

from setuptools import find_packages, setup

# Importing tfp_markov loads TensorFlow, which takes seconds. The command is installed under a name of its own, so that
# it answers --help and usage errors first.
setup(
    packages=[*find_packages(include=["tfp_markov*"], exclude=["tfp_markov.cli"]), "tfp_markov_cli"],
    package_dir={"tfp_markov": "tfp_markov", "tfp_markov_cli": "tfp_markov/cli"},
)
