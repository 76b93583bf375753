"""`python -m rlcap.tune` is `rlcap tune`."""

from rlcap.cli.command import run_as_program
from rlcap.cli.train import tune

if __name__ == "__main__":
    run_as_program(tune)
