import os
import shutil
from pathlib import Path

from tests.commands import python

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_source_file_and_works_outside_the_checkout(tmp_path):
    source, target = tmp_path / "source", tmp_path / "site packages"
    folders = {"rlcap": "rlcap", "tune_configs": "rlcap/tune_configs"}
    folders["envs/rlcap_envs"] = "rlcap_envs"
    for folder in folders:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", target]
    built = python("-m", "pip", "install", *options, source)
    assert built.returncode == 0, built.stderr

    for folder, installed in folders.items():
        for file in (source / folder).rglob("*"):
            assert (target / installed / file.relative_to(source / folder)).exists()
    script = """if True:
        import rlcap.tune_configs
        from rlcap.config.files import load_config
        print(rlcap.tune_configs.__file__, load_config("quick").data.source)
    """
    done = python("-c", script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(target)})
    assert done.stdout == f"{target}/rlcap/tune_configs/__init__.py scenes\n", done.stderr
