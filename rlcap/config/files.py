"""Configs as users give them: a YAML file or a name, and `key=value` overrides."""

import difflib
import re
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from rlcap.config.settings import Config, Section
from rlcap.runtime.errors import UserError
from rlcap.storage.folder import Folder, PathLike
from rlcap.storage.runs import Origin

ConfigLike = Config | Mapping[str, Any] | PathLike | None

_MOST_BYTES = 100_000


def load_config(config: ConfigLike = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Validates a config, or the defaults, with the values of some dotted keys replaced."""
    origin, settings = _describe(config), read_settings(config, overrides)
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise UserError(f"In {origin}: " + "; ".join(map(_explain, error.errors()))) from None


def read_settings(config: ConfigLike, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The values that a config and its overrides set, by dotted key. They are not validated yet."""
    if isinstance(config, Config):
        given: Any = config.model_dump()
    else:
        given = config or {} if config is None or isinstance(config, Mapping) else _read(config)
    if not isinstance(given, Mapping):
        raise UserError(f"{config} is not a config, which has lines such as `seed: 1`.")
    return _unrepeated(given, _describe(config)) | _unrepeated(overrides or {}, "the overrides")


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
        if not equals or not value:
            raise UserError(f"Expected key=value, such as seed=1, but got {assignment!r}.")
        overrides[key] = _parse(value, assignment)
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


def is_file(config: PathLike) -> bool:
    """Whether it is a path or a URL, rather than a config's name or a setting."""
    return bool(re.match(r"[\w+]+://", str(config))) or Path(config).is_file()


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
        content = stream.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise UserError(f"{config} is not a config: it has over {_MOST_BYTES:,} bytes.")
    given = _parse(content, str(config))
    return {} if given is None else given


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would drop the first value in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.reader.ReaderError as error:
        raise UserError(f"{origin} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from None


def flatten(given: Mapping[str, Any], origin: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its dotted key, however it is nested. An unknown key is refused."""
    keys = dict(fields())
    for name, value in given.items():
        key = f"{prefix}{name}"
        if key in keys:
            yield key, value
        elif not any(known.startswith(f"{key}.") for known in keys):
            raise UserError(f"In {origin}: there is no setting {key}. {_suggest(key, keys)}")
        elif isinstance(value, Mapping | None):
            yield from flatten(value or {}, origin, f"{key}.")
        else:
            raise UserError(f"In {origin}: {key} is a section. Set a key in it, as {key}.KEY.")


def _unrepeated(given: Mapping[str, Any], origin: str) -> dict[str, Any]:
    settings = {}
    for key, value in flatten(given, origin):
        if key in settings:
            raise UserError(f"In {origin}: {key} is set twice. Remove one.")
        settings[key] = value
    return settings


def _suggest(key: str, keys: Iterable[str]) -> str:
    known = sorted({*keys, *(each.partition(".")[0] for each in keys)})
    same_name = [each for each in known if each.endswith("." + key.rpartition(".")[2])]
    return f"Did you mean {difflib.get_close_matches(key, same_name or known, 1, 0)[0]}?"


def _explain(error: Any) -> str:
    key, message = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
    if error["type"] == "value_error":
        return f"{key}: {message}" if key else message
    return f"{key} is {reprlib.repr(error['input'])}. {message}"
