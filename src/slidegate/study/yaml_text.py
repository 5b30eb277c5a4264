"""YAML in which every value is text until the schema says otherwise."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from slidegate.errors import InputError

_KEPT_TYPES = {"tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"}


class _TextLoader(yaml.SafeLoader):
    # Plain YAML would read the site code 06 as 6 and the label `no` as False.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [resolver for resolver in resolvers if resolver[0] in _KEPT_TYPES]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key '{key.value}' appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


def parse_yaml(text: str | bytes, origin: str | Path) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{origin}{line}: not valid YAML: {error.problem}. Indent with spaces, and put 'single "
            "quotes' around a value that holds braces, *, a colon or a backslash."
        ) from error
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from error
