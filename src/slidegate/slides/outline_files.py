"""Reads the outlines that pathologists draw: QuPath's GeoJSON, and ASAP's and Aperio's XML."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import shapely
from shapely.affinity import scale

from slidegate.runtime.text import decode
from slidegate.slides.problems import SlideProblem

GEOJSON_SUFFIXES = (".geojson", ".json")
MOST_MEGABYTES = 100
_ASAP_AREAS = {"polygon", "rectangle", "spline"}
_APERIO_ELLIPSE, _APERIO_LINES = "2", {"3", "4", "5"}


class Outline(NamedTuple):
    classes: list[str]
    """Every name that it goes by. There may be none."""
    area: Any
    """A valid shapely geometry, in level-0 pixels."""


def read_outlines(path: Path) -> list[Outline]:
    """Return the file's areas. Points, lines and detected cells are passed over."""
    if path.stat().st_size > MOST_MEGABYTES * 2**20:
        raise _bad(
            path, f"it is over {MOST_MEGABYTES} MB. Export the annotations without the cells"
        )
    try:
        if path.suffix.lower() in GEOJSON_SUFFIXES:
            found = list(_geojson(json.loads(decode(path.read_bytes(), path.name))))
        else:
            found = list(_xml(ElementTree.parse(path).getroot()))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        ElementTree.ParseError,
        shapely.errors.ShapelyError,
    ) as error:
        raise _bad(path, f"{type(error).__name__}: {error}") from error
    return [outline for outline in found if outline.area.area > 0]


def _geojson(node: Any) -> Iterator[Outline]:
    if isinstance(node, list) or node["type"] == "FeatureCollection":
        for feature in node if isinstance(node, list) else node["features"]:
            yield from _geojson(feature)
        return
    facts = node.get("properties") or {}
    geometry = node["geometry"] if node["type"] == "Feature" else node
    if geometry and facts.get("objectType", facts.get("object_type", "annotation")) == "annotation":
        kind = facts.get("classification") or {}
        kind = {"name": kind} if isinstance(kind, str) else kind
        # A derived class, such as "Tumor: Positive", also goes by each of its parts.
        parts = kind.get("names") or str(kind.get("name") or facts.get("name") or "").split(": ")
        yield Outline(_named(": ".join(parts), *parts), _area(shapely.geometry.shape(geometry)))


def _xml(root: ElementTree.Element) -> Iterator[Outline]:
    if root.tag not in {"ASAP_Annotations", "Annotations"}:
        raise ValueError(f"<{root.tag}> starts neither ASAP's nor Aperio's XML")
    return _aperio(root) if root.tag == "Annotations" else _asap(root)


def _asap(root: ElementTree.Element) -> Iterator[Outline]:
    for annotation in root.iter("Annotation"):
        if annotation.get("Type", "").lower() in _ASAP_AREAS:
            corners = sorted(annotation.iter("Coordinate"), key=lambda c: int(c.get("Order", 0)))
            group = annotation.get("PartOfGroup", "None")
            yield Outline(_named(group) * (group != "None"), _polygon(corners))


def _aperio(root: ElementTree.Element) -> Iterator[Outline]:
    """A negative region is a hole in its layer or, if that has nothing else, in every layer."""
    layers = []
    for layer in root.iter("Annotation"):
        regions = [r for r in layer.iter("Region") if r.get("Type") not in _APERIO_LINES]
        holes = [_aperio_area(region) for region in regions if region.get("NegativeROA") == "1"]
        layers.append((layer, [r for r in regions if r.get("NegativeROA") != "1"], holes))
    everywhere = [hole for _, regions, holes in layers if not regions for hole in holes]
    for layer, regions, holes in layers:
        for region in regions:
            area = _aperio_area(region)
            # A region that was drawn inside a hole is an island, and stays.
            cut = shapely.union_all([hole for hole in holes + everywhere if not hole.covers(area)])
            yield Outline(_named(region.get("Text", ""), layer.get("Name", "")), area - cut)


def _aperio_area(region: ElementTree.Element) -> Any:
    vertices = list(region.iter("Vertex"))
    if region.get("Type") != _APERIO_ELLIPSE:
        return _polygon(vertices)
    (left, top), (right, bottom) = map(_point, vertices)
    circle = shapely.Point((left + right) / 2, (top + bottom) / 2).buffer(1)
    return scale(circle, abs(right - left) / 2, abs(bottom - top) / 2)


def _polygon(corners: list[ElementTree.Element]) -> Any:
    return _area(shapely.Polygon(list(map(_point, corners)) if len(corners) > 2 else None))


def _point(corner: ElementTree.Element) -> tuple[float, float]:
    """Both programs write a decimal comma where the computer's language has one."""
    x, y = (float(corner.attrib[axis].replace(",", ".")) for axis in "XY")
    return x, y


def _area(geometry: Any) -> Any:
    """A line drawn by hand often crosses itself. What it loops around twice is still inside."""
    return shapely.make_valid(geometry, method="structure", keep_collapsed=False).buffer(0)


def _named(*names: str) -> list[str]:
    return list(dict.fromkeys(name.strip() for name in names if name.strip()))


def _bad(path: Path, cause: str) -> SlideProblem:
    return SlideProblem("bad_outline", f"The outlines in {path.name} cannot be read: {cause}.")
