"""Loads a config from a YAML file or a built-in name, with `key=value` overrides."""

import difflib
import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib import resources
from itertools import chain
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from rlcap.config.settings import Config, Section
from rlcap.config.yaml_reader import MAX_BYTES, parse_yaml
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.formats import RUN
from rlcap.storage.runs import Origin

ConfigLike = Config | Mapping[str, Any] | PathLike | None

_MAX_INTEGER = 10**9  # of any setting but the seed
_MAX_SEED = 10**80
_MAX_EPOCHS = 100_000
_MAX_QUOTED = 100  # characters of the user's text in a message


def load_config(config: ConfigLike = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Validates a config, or the defaults, with the values of some dotted keys replaced."""
    loaded = _validate(read_settings(config, overrides), _describe(config))
    for key, value in flatten(loaded.model_dump(exclude={"search": {"space"}}), "the config"):
        _check_magnitude(key, value, _describe(config))
    return loaded


def read_run_manifest(run: Folder) -> dict[str, Any]:
    """A run's manifest, with each stored setting checked like one in a config file."""
    manifest, file = run.read_manifest(RUN), str(run / RUN.manifest)
    settings = {key: value for key, value in manifest.items() if key in _known_keys()}
    _validate(settings, file)
    return manifest


def _validate(settings: Mapping[str, Any], origin: str) -> Config:
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise UserError(f"In {origin}: " + "; ".join(map(_explain, error.errors()))) from None


def _check_magnitude(key: str, value: Any, origin: str) -> None:
    """A run lists its epochs and allocates its sizes, so a huge number would exhaust the memory."""
    if isinstance(value, dict | tuple):
        for part in chain(*value.items()) if isinstance(value, dict) else value:
            _check_magnitude(key, part, origin)
        return
    counts_epochs = key.startswith("schedule.") and key.endswith("_epochs")
    limit = _MAX_EPOCHS if counts_epochs else _MAX_SEED if key == "seed" else _MAX_INTEGER
    if (counts_epochs or isinstance(value, int)) and abs(value) > limit:
        raise UserError(f"In {origin}: {key} is too large. It can be at most {limit:g}.")


def read_settings(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The values that a config and its overrides set, by dotted key. They are not validated yet."""
    if isinstance(config, Config):
        given: Any = config.model_dump()
    else:
        given = config or {} if config is None or isinstance(config, Mapping) else _read(config)
    if not isinstance(given, Mapping):
        raise UserError(f"{config} is not a config, which has lines such as `seed: 1`.")
    settings = _flatten_unique(given, _describe(config))
    return settings | _flatten_unique(overrides or {}, "the overrides")


def _describe(config: ConfigLike) -> str:
    return "the config" if isinstance(config, Config | Mapping | None) else str(config)


def origin_of(config: ConfigLike, overrides: Mapping[str, Any]) -> Origin:
    """Where the settings of a valid config come from."""
    is_named = not (isinstance(config, Config | Mapping | None) or is_file(config))
    given = set(read_settings(None if is_named else config, overrides))
    return Origin(str(config) if is_named else None, given)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `key=value` arguments, whose values are YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        quoted = _shorten(assignment)
        if not equals or not value:
            raise UserError(f"Expected key=value, such as seed=1, but got {quoted!r}.")
        overrides[key] = parse_yaml(value, quoted)
    return overrides


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(), sort_keys=False, allow_unicode=True)


def settings_of(config: Config) -> dict[str, Any]:
    """Every value by its dotted key, in JSON's types."""
    return dict(flatten(config.model_dump(mode="json"), "the config"))


def fields(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting's dotted key and declaration."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


@cache
def _known_keys() -> frozenset[str]:
    return frozenset(key for key, _ in fields())


def is_file(config: PathLike) -> bool:
    """Whether it is a path or a URL, rather than a config's name or a setting."""
    # `Path.is_file` would raise an error for an override that is too long to be a file name.
    return bool(re.match(r"[\w+]+://", str(config))) or os.path.isfile(config)  # noqa: PTH113


def _read(config: PathLike) -> Any:
    named = {
        file.name.removesuffix(".yaml"): file
        for file in resources.files("rlcap.tune_configs").iterdir()
        if file.name.endswith(".yaml")
    }
    if is_file(config):
        place = Folder.at(config)
        opened = place.filesystem.open_input_stream(place.path, compression=None)
    elif file := named.get(str(config)):
        opened = file.open("rb")
    else:
        raise UserError(f"{config} is not a YAML file, nor one of: {', '.join(sorted(named))}.")
    with opened as stream:
        given = parse_yaml(stream.read(MAX_BYTES + 1), str(config))
    return {} if given is None else given


def flatten(given: Mapping[str, Any], origin: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its dotted key, however it is nested. An unknown key is refused."""
    keys = _known_keys()
    for name, value in given.items():
        key = f"{prefix}{name}"
        if key in keys:
            yield key, value
        elif not any(known.startswith(f"{key}.") for known in keys):
            key = _shorten(key)
            raise UserError(f"In {origin}: there is no setting {key}. {_suggest(key, keys)}")
        elif isinstance(value, Mapping | None):
            yield from flatten(value or {}, origin, f"{key}.")
        else:
            raise UserError(f"In {origin}: {key} is a section. Set a key in it, as {key}.KEY.")


def _flatten_unique(given: Mapping[str, Any], origin: str) -> dict[str, Any]:
    settings = {}
    for key, value in flatten(given, origin):
        if key in settings:
            raise UserError(f"In {origin}: {key} is set twice. Remove one.")
        settings[key] = value
    return settings


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."


def _suggest(key: str, keys: Iterable[str]) -> str:
    known = sorted({*keys, *(each.partition(".")[0] for each in keys)})
    same_name = [each for each in known if each.endswith("." + key.rpartition(".")[2])]
    return f"Did you mean {difflib.get_close_matches(key, same_name or known, 1, 0)[0]}?"


def _explain(error: Any) -> str:
    key, message = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
    if error["type"] == "value_error":
        return f"{key}: {message}" if key else message
    return f"{key} is {reprlib.repr(error['input'])}. {message}"
