"""`python -m tfp_markov` runs the command."""

import sys

from tfp_markov_cli import main

if __name__ == "__main__":
    sys.exit(main())
