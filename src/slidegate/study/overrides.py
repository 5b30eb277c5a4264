"""Dotted overrides, as `--set` and ablations give them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from slidegate.errors import suggest
from slidegate.study.yaml_text import MAX_DEPTH, parse_yaml

SUITES = {path.stem: path for path in Path(__file__).with_name("suites").glob("*.yaml")}
# Sections that may be written as one word, and the key that the word stands for.
_SHORTHANDS = {
    "labels": "base",
    "encoder": "name",
    "backbone": "name",
    "table": "path",
    "features": "path",
    "match": "pattern",
    "regions": "path",
}


def with_value(node: Any, dotted_key: str, value: Any, parent: str = "") -> Any:
    """Return a changed copy: YAML anchors may share one node among several cohorts."""
    if not dotted_key:
        return value
    if dotted_key.count(".") >= MAX_DEPTH:
        raise ValueError(f"a key has at most {MAX_DEPTH} parts between its dots")
    key, _, rest = dotted_key.partition(".")
    if isinstance(node, list):
        if not (key.isdecimal() and int(key) < len(node)):
            raise ValueError(f"'{parent}' has {len(node)} entries, counted from 0, and no '{key}'")
        changed = with_value(node[int(key)], rest, value, key)
        return [*node[: int(key)], changed, *node[int(key) + 1 :]]
    if isinstance(node, str) and parent in _SHORTHANDS:
        node = {_SHORTHANDS[parent]: node}
    if node is not None and not isinstance(node, dict):
        raise ValueError(f"'{parent}' is '{node}', which has no key '{key}'. Set it as a whole")
    if node is None and key.isdecimal() and not rest:
        raise ValueError(f"the study does not list '{parent}'. Set it as a whole, as in [A, B]")
    section = node or {}
    return section | {key: with_value(section.get(key), rest, value, key)}


def flattened(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting in nested mappings."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def expand_ablations(entries: Any) -> Any:
    """Turn suite names and mappings, alone or in a list, into one mapping of names to overrides."""
    ablations: dict[str, Any] = {}
    for entry in entries if isinstance(entries, list) else [entries or {}]:
        if isinstance(entry, str):
            if entry not in SUITES:
                raise ValueError(f"there is no suite '{entry}'. {suggest(entry, SUITES)}")
            entry = parse_yaml(SUITES[entry].read_bytes(), entry)
        if not isinstance(entry, dict) or not all(isinstance(o, dict) for o in entry.values()):
            raise ValueError("write each ablation as `NAME: {model.KEY: VALUE}`")
        for name in entry.keys() & ablations.keys():
            raise ValueError(f"two ablations are named '{name}'")
        ablations |= {name: dict(flattened(overrides)) for name, overrides in entry.items()}
    return ablations
