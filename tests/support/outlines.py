"""Outlines, as each program saves them. A ring is a list of x, y."""

import json


def geojson(*shapes):
    """Each shape is its class, its ring, and any holes."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [[*r, r[0]] for r in rings]},
            "properties": {"objectType": "annotation", "classification": {"name": name}},
        }
        for name, *rings in shapes
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def asap(*shapes):
    """ASAP has no holes: they are outlines in the group Hole."""
    rings = [("Hole" if n else name, r) for name, *own in shapes for n, r in enumerate(own)]
    annotations = "".join(
        f'<Annotation Name="a" Type="Polygon" PartOfGroup="{name}"><Coordinates>'
        + "".join(
            f'<Coordinate Order="{n}" X="{x:.1f}" Y="{y:.1f}"/>'.replace(".", ",")
            for n, (x, y) in enumerate(ring)
        )
        + "</Coordinates></Annotation>"
        for name, ring in rings
    )
    return f"<ASAP_Annotations><Annotations>{annotations}</Annotations></ASAP_Annotations>"


def aperio(*shapes):
    layers = "".join(
        f'<Annotation Name="{name}"><Regions>'
        + "".join(
            f'<Region Type="0" NegativeROA="{int(n > 0)}"><Vertices>'
            + "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring)
            + "</Vertices></Region>"
            for n, ring in enumerate(rings)
        )
        + "</Regions></Annotation>"
        for name, *rings in shapes
    )
    return f"<Annotations>{layers}</Annotations>"


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]
