"""YAML in which every value is text until the schema says otherwise."""

import math
from pathlib import Path
from typing import Any, ClassVar

import yaml

from slidegate.errors import InputError
from slidegate.runtime.text import decode

MAX_DEPTH = 32
"""How deep settings may be nested. A study needs about ten levels."""
_MAX_MEGABYTES = 2
_MAX_VALUES = 500_000
_TAG = "tag:yaml.org,2002:"
_KEPT_TYPES = {f"{_TAG}null", f"{_TAG}merge"}


class _LimitError(yaml.MarkedYAMLError):
    """The YAML may be valid, but reading it would not end in reasonable time or memory."""


class _TextLoader(yaml.SafeLoader):
    # Plain YAML would read the site code 06 as 6 and the label `no` as False.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TYPES]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    # A value with a tag, as in `!!int 5`, stays text too.
    yaml_constructors: ClassVar[dict[Any, Any]] = yaml.SafeLoader.yaml_constructors | {
        _TAG + name: yaml.SafeLoader.construct_yaml_str
        for name in ("int", "float", "bool", "timestamp")
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        # For each node that has been read to its end, with its aliases written out:
        self._levels: dict[yaml.Node, int] = {}
        self._values: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]

        def require(holds: bool, problem: str) -> None:
            if not holds:
                raise _LimitError(problem=problem, problem_mark=event.start_mark)

        too_deep = f"the settings are nested more than {MAX_DEPTH} levels deep"
        require(self._depth < MAX_DEPTH, too_deep)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        assert node is not None
        if isinstance(event, yaml.AliasEvent):
            require(node in self._levels, f"*{event.anchor} stands inside what it refers to")
        else:
            children = _children(node)
            self._levels[node] = 1 + max((self._levels[child] for child in children), default=0)
            self._values[node] = 1 + sum(self._values[child] for child in children)
        require(self._depth + self._levels[node] <= MAX_DEPTH, too_deep)
        require(
            self._values[node] <= _MAX_VALUES,
            f"with each *alias written out, there are more than {_MAX_VALUES:,} values",
        )
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"the key '{key.value}' appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def _line_at(position: int, text: str) -> int:
    return text.count("\n", 0, position) + 1


def one_line(settings: object) -> str:
    """Return settings as a line that a user can paste into study.yaml."""
    text = yaml.safe_dump(
        settings, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf
    )
    return text.removesuffix("...\n").strip()


def parse_yaml(text: str | bytes, origin: str | Path) -> Any:
    """Return the mappings, lists and text of a file or a `--set` value. Errors name `origin`."""
    if len(text) > _MAX_MEGABYTES * 2**20:
        raise InputError(f"{origin} is larger than {_MAX_MEGABYTES} MB, the limit for settings.")
    source = text if isinstance(text, str) else decode(text, str(origin))
    try:
        return yaml.load(source, _TextLoader)
    except yaml.MarkedYAMLError as error:
        place = f"{origin}, line {error.problem_mark.line + 1}" if error.problem_mark else origin
        if isinstance(error, _LimitError):
            raise InputError(f"{place}: {error.problem}.") from None
        remedy = (
            "Indent with spaces, and put 'single quotes' around a value that holds braces, *, a "
            "colon or a backslash."
        )
        if "\u00a0" in source:
            line = _line_at(source.index("\u00a0"), source)
            remedy += f" Line {line} holds a no-break space, as pasted text can. Type it again."
        raise InputError(f"{place}: not valid YAML: {error.problem}. {remedy}") from error
    except yaml.reader.ReaderError as error:
        line = _line_at(error.position, source)
        raise InputError(
            f"{origin}, line {line} holds an invisible control character. Type the line again."
        ) from error
