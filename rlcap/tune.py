"""`python -m rlcap.tune` is `rlcap tune`."""

from rlcap.cli.train import tune

if __name__ == "__main__":
    tune()
