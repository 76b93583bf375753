import sys
from types import ModuleType

import pytest

from rlcap.training.module_hashes import module_hashes


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files into a folder on the import path."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("source", "edited"),
    [
        ("import helper", "deep.py"),
        ("def reward():\n    from helper import x", "deep.py"),
        ("import tools.text", "tools/__init__.py"),
        ("from tools import text", "tools/words.py"),
        ("from tools import *", "tools/words.py"),
        ("from spaced.inner import leaf", "spaced/inner/leaf.py"),
        ("import importlib; importlib.import_module('helper')", "deep.py"),
        ("__import__('hel' + 'per')", "deep.py"),
    ],
)
def test_editing_an_imported_module_changes_the_hashes(write, source, edited):
    write({"mine.py": source, "helper.py": "import deep", "deep.py": "import mine"})
    write({"tools/__init__.py": "", "tools/text.py": "from . import words", "tools/words.py": ""})
    write({"spaced/inner/leaf.py": ""})
    before = module_hashes("mine")
    write({edited: "x = 2"})
    assert module_hashes("mine") != before


def test_an_installed_package_counts_by_its_version(write):
    write({"mine.py": "import json, absent, library.part", "library/part.py": "", "other.py": ""})
    write({"library-1.dist-info/RECORD": "library/part.py,,"})
    write({"library-1.dist-info/METADATA": "Name: Library\nVersion: 1.5"})
    hashes = module_hashes("mine")
    assert (hashes.keys(), hashes["library"]) == ({"mine source", "library"}, "Library 1.5")


def test_the_hashes_do_not_depend_on_what_the_process_has_imported(write, tmp_path, monkeypatch):
    write({"mine.py": "def reward():\n    import helper, vendored", "helper.py": ""})
    write({"site-packages/framework/third_party/vendored.py": ""})
    before = module_hashes("mine")
    monkeypatch.setitem(sys.modules, "helper", ModuleType("helper"))
    monkeypatch.syspath_prepend(tmp_path / "site-packages/framework/third_party")
    assert module_hashes("mine") == before
    assert "mine" not in sys.modules
