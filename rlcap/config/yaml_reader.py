"""Parses a user's YAML, with limits that keep a small text from taking much time or memory."""

import textwrap
from typing import Any, NamedTuple

import yaml

from rlcap.runtime.errors import UserError

MAX_BYTES = 100_000

_MAX_EXPANDED_SIZE = 2 * MAX_BYTES
_MAX_DEPTH = 20
_MAX_NUMBER_LENGTH = 80
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """`origin` names the file or the override in messages."""
    if len(text) > MAX_BYTES:
        raise UserError(f"{origin} is not a config: it has over {MAX_BYTES:,} bytes.")
    try:
        return yaml.load(text, _Loader)
    except _LimitError as error:
        raise UserError(f"{origin} cannot be used: {error}.") from None
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":
            raise UserError(
                f"{origin} has the control character {chr(error.character)!a}. Remove it."
            ) from None
        raise UserError(f"{origin} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    # A value that does not fit its tag, such as `!!bool 2`, raises one of the built-in errors.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from None


class _LimitError(Exception):
    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(f"at line {mark.line + 1}, {problem}")


class _Extent(NamedTuple):
    """A node's measurements, with every alias in it replaced by its target."""

    size: int
    """One for each node, plus the characters of its scalars."""
    depth: int


class _Loader(yaml.SafeLoader):
    """Checks each node as it is parsed, before any alias or merge key is expanded."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._extents: dict[yaml.Node, _Extent] = {}
        self._depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()
        self._depth += 1
        _check_depth(self._depth, event.start_mark)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._extents[node] = self._measure(node)
        elif node not in self._extents:
            raise _LimitError("an alias refers to a value that contains it", event.start_mark)
        return node

    def _measure(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            if node.tag in _NUMBER_TAGS and len(node.value) > _MAX_NUMBER_LENGTH:
                raise _LimitError(f"a number has over {_MAX_NUMBER_LENGTH} digits", node.start_mark)
            return _Extent(1 + len(node.value), 1)
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_unique_keys(node)
            children = [child for pair in node.value for child in pair]
        parts = [self._extents[child] for child in children]
        size, depth = 1 + sum(p.size for p in parts), 1 + max((p.depth for p in parts), default=0)
        _check_depth(depth, node.start_mark)
        if size > _MAX_EXPANDED_SIZE:
            problem = f"aliases expand to over {_MAX_EXPANDED_SIZE:,} characters"
            raise _LimitError(problem, node.start_mark)
        return _Extent(size, depth)


def _check_depth(depth: int, mark: Any) -> None:
    if depth > _MAX_DEPTH:
        raise _LimitError(f"values are nested over {_MAX_DEPTH} levels deep", mark)


def _check_unique_keys(mapping: yaml.MappingNode) -> None:
    """PyYAML would silently drop the first value of a repeated key."""
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                problem = f"{textwrap.shorten(key.value, 100)} is repeated"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            seen.add(key.value)
