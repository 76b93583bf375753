from rlcap.cli import main
from rlcap.cli.command import run_as_program


def run() -> None:
    run_as_program(main, "rlcap")


if __name__ == "__main__":
    run()
