"""Prints docs/study.md from the schema. `make docs` stores it, and a test keeps it current."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from slidegate.study.base import Section
from slidegate.study.schema import Study

OPENING = """\
# The study file

<!-- Generated from the schema by `make docs`. -->

A study is a folder with a `study.yaml`. Relative paths start at that folder, unknown keys are
errors, and a list of one may be written without its brackets. This file is complete:

```yaml
name: tumour-grade
labels:
  tasks:
    high_grade: {classes: [low, high], columns: WHO grade, values: {low: [G2, G3], high: G4}}
cohorts:
  internal: {role: internal, table: internal.csv, slides: internal/}
  external: {role: external, table: external.csv, slides: external/}
split: {folds: 5}
encoder: resnet18
model: {name: abmil, width: 128}
gate:
  - {cohort: external, task: high_grade, metric: auroc, at_least: 0.75}
```

[Tables and labels](data.md), [slides](slides.md), [features](features.md), [tumour bags](lmp1.md),
[ablations](sweeps.md) and [the gate](gate.md) explain what these keys do.
"""


def inner(annotation: object, path: str) -> Iterator[tuple[type[Section], str]]:
    """The sections in a type, each with the dotted path at which it is written."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation, path
    suffix = {dict: ".NAME", list: ".N"}.get(get_origin(annotation), "")
    arguments = get_args(annotation)
    for argument in arguments[:1] if get_origin(annotation) is Annotated else arguments:
        yield from inner(argument, path + suffix)


def choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in choices(argument)]


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if isinstance(field.default, Section) or field.default in (None, [], {}, ""):
        return ""
    text = json.dumps(field.default).replace('"', "")
    return f"`{field.default:f}`".replace("0`", "`") if "e-" in text else f"`{text}`"


def pages(section: type[Section], path: str, headings: dict[type, str]) -> Iterator[str]:
    rows, below = [], []
    for name, field in section.model_fields.items():
        if section is Study and name == "code":  # Nobody writes it.
            continue
        key, words = field.alias or name, [" ".join((field.description or "").split())]
        if len(options := choices(field.annotation)) > 1:
            words.append(f"Choose from {', '.join(f'`{option}`' for option in options)}.")
        for child, place in inner(field.annotation, f"{path}.{key}".lstrip(".")):
            if child not in headings:
                kind = child.model_fields.get("source")
                headings[child] = f"`{place}`" + (f", from `{kind.default}`" if kind else "")
                below.append((child, place))
            anchor = re.sub(r"[^\w -]", "", headings[child]).replace(" ", "-").lower()
            label = (
                child.model_fields["source"].default if "source" in child.model_fields else "Keys"
            )
            words.append(f"[{label}](#{anchor}).")
        rows.append(f"| `{key}` | {default(field)} | {' '.join(filter(None, words))} |")
    if path:
        yield f"## {headings[section]}"
    if section.shorthand:
        yield f"A single word stands for `{section.shorthand}`."
    yield "\n".join(["| key | default | meaning |", "| --- | --- | --- |", *rows])
    for child, place in below:
        yield from pages(child, place, headings)


def reference() -> str:
    return OPENING + "\n" + "\n\n".join(pages(Study, "", {})) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
