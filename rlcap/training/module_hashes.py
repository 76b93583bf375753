"""Fingerprints a user's module and all that it imports, for the stage cache's keys.

Imports are read from the source and resolved on disk. `sys.modules` is never consulted, so the
result does not depend on what else a process has imported.
"""

import ast
import hashlib
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.metadata import distributions
from importlib.util import resolve_name
from pathlib import Path

_HASHED_ELSEWHERE = ("rlcap", "rlcap_envs")
_SITE_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(ast.__file__).parent
_IMPORT_FUNCTIONS = ("import_module", "__import__", "resolve_name")


def module_hashes(module: str) -> dict[str, str]:
    """By name: a hash of each of the user's own modules, and each installed package's version."""
    hashes, seen, pending = {}, set(), [module]
    find, installed_in = cache(_find), cache(_installed_in)
    while pending:
        name = pending.pop()
        top = name.partition(".")[0]
        if not name or name in seen or top in _HASHED_ELSEWHERE:
            continue
        seen.add(name)
        if not (top_spec := find(top)):
            continue
        root = _root(top_spec)
        versions = installed_in(root).get(top) if root else None
        if versions:
            hashes[top] = ", ".join(sorted(versions))
        is_library = versions or root in (_STANDARD_LIBRARY, _STANDARD_LIBRARY / "lib-dynload")
        if is_library and name != module:
            continue
        pending.append(name.rpartition(".")[0])  # importing it runs its package's __init__.py
        if name.endswith(".*"):
            pending += _submodules(find(name.removesuffix(".*")))
        elif (spec := find(name)) and spec.has_location:
            content = spec.loader.get_data(spec.origin)  # type: ignore[union-attr]
            hashes[f"{name} source"] = hashlib.sha256(content).hexdigest()
            if not is_library and str(spec.origin).endswith(".py"):
                pending += _imports(content, spec)
    return hashes


def _find(name: str) -> ModuleSpec | None:
    """Where `import name` would look, without running any module."""
    parent = name.rpartition(".")[0]
    if parent:
        package = _find(parent)
        folders = package.submodule_search_locations if package else None
        return _find_inside(name, list(folders)) if folders else None
    if name in sys.builtin_module_names:
        return None
    # Ray and setuptools add folders of vendored packages to `sys.path` when they are imported.
    path = [entry for entry in sys.path if _SITE_FOLDERS.isdisjoint(Path(entry).parent.parts)]
    return _find_inside(name, path) or _find_editable(name)


def _find_inside(name: str, folders: list[str]) -> ModuleSpec | None:
    """Like `PathFinder`, which would look up the parent of a namespace package in `sys.modules`."""
    portions: list[str] = []
    for folder in folders:
        finder = pkgutil.get_importer(folder or str(Path.cwd()))
        spec = finder.find_spec(name) if finder else None
        if spec and spec.loader:
            return spec
        if spec:
            portions += spec.submodule_search_locations or []
    namespace = ModuleSpec(name, None)
    namespace.submodule_search_locations = portions
    return namespace if portions else None


def _find_editable(name: str) -> ModuleSpec | None:
    """`pip install -e` may install an import hook in place of a folder on `sys.path`."""
    hooks = (hook for hook in sys.meta_path if "editable" in hook.__module__)
    return next(filter(None, (hook.find_spec(name, None) for hook in hooks)), None)


def _root(spec: ModuleSpec) -> Path | None:
    """The folder that holds a top-level module or package."""
    place = next(iter(spec.submodule_search_locations or ()), spec.origin)
    return Path(place).parent if place else None


def _installed_in(root: Path) -> dict[str, set[str]]:
    """For each top-level name that an installer put into `root`, its distributions and versions.

    An editable install lists none of its modules in RECORD, so they count as the user's own.
    """
    versions = defaultdict(set)
    for distribution in distributions(path=[str(root)]):
        if record := distribution.read_text("RECORD"):
            about = distribution.metadata
            for top in {line.partition("/")[0].partition(".")[0] for line in record.splitlines()}:
                versions[top].add(f"{about['Name']} {about['Version']}")
    return versions


def _imports(source: bytes, spec: ModuleSpec) -> Iterator[str]:
    """Every name that the source may import, also inside functions. Some are not modules."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # then importing it fails, and it imports nothing
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            if base := _absolute("." * node.level + (node.module or ""), spec):
                yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and _called_name(node) in _IMPORT_FUNCTIONS:
            match node.args:
                case [ast.Constant(str(name)), *_]:
                    yield _absolute(name.partition(":")[0], spec)
                case _:  # the name is computed, so it may be any module next to this one
                    yield from _neighbours(spec)


def _called_name(call: ast.Call) -> str | None:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", None)


def _absolute(name: str, importer: ModuleSpec) -> str:
    try:
        return resolve_name(name, importer.parent)
    except ImportError:  # a relative import outside a package
        return ""


def _neighbours(spec: ModuleSpec) -> Iterator[str]:
    prefix = f"{spec.parent}." if spec.parent else ""
    for module in pkgutil.iter_modules([str(Path(str(spec.origin)).parent)], prefix):
        yield f"{module.name}.*"


def _submodules(package: ModuleSpec | None) -> list[str]:
    """The modules in a package, at any depth."""
    if not package or not (folders := package.submodule_search_locations):
        return []
    return [f"{module.name}.*" for module in pkgutil.iter_modules(folders, f"{package.name}.")]
