"""What the XML in an OME-TIFF says of its images."""

from dataclasses import dataclass
from xml.etree.ElementTree import Element

from slidegate.slides.problems import unsupported
from slidegate.slides.readers.channels import Channel
from slidegate.slides.readers.metadata import microns, number, parse_xml


@dataclass(frozen=True)
class OmeImage:
    name: str
    size: tuple[int, int]
    pages: list[int]
    """The numbers of its pages in the file, by channel."""
    planes: int
    """The number of focal planes times the number of time points."""
    channels: list[Channel]
    mpp: tuple[float, float] | None
    objective: float | None
    position: tuple[float, float] | None


def ome_images(description: str, page_count: int) -> list[OmeImage]:
    """List the images whose pixels are in this file. A set of files may share one description."""
    root = parse_xml(description, "OME metadata")
    powers = {
        objective.get("ID"): number(objective.get("NominalMagnification"))
        for objective in root.iterfind("{*}Instrument/{*}Objective")
    }
    listed = {(owner.text or "").strip() for owner in root.iterfind(".//{*}TiffData/{*}UUID")}
    file_id = root.get("UUID") if root.get("UUID") in listed else None
    images, next_page = [], 0
    for image in root.iterfind("{*}Image[{*}Pixels]"):
        pixels = image.findall("{*}Pixels")[0]
        pages = _pages(pixels, file_id, next_page, page_count)
        if not pages:
            continue
        next_page = max(pages) + 1
        used = [settings.get("ID") for settings in image.iterfind("{*}ObjectiveSettings")]
        x, y = (_length(pixels, f"PhysicalSize{axis}") for axis in "XY")
        images.append(
            OmeImage(
                name=image.get("Name", ""),
                size=(int(pixels.attrib["SizeX"]), int(pixels.attrib["SizeY"])),
                pages=pages,
                planes=_planes(pixels),
                channels=[_channel(channel) for channel in pixels.iterfind("{*}Channel")],
                mpp=(x, y or x) if x else None,
                objective=powers.get(used[0]) if used else _only(set(powers.values())),
                position=_position(pixels),
            )
        )
    return images


def _pages(pixels: Element, file_id: str | None, next_page: int, page_count: int) -> list[int]:
    blocks = sorted(pixels.iterfind("{*}TiffData"), key=lambda block: int(block.get("FirstC", 0)))
    owners = {(block.findtext("{*}UUID") or "").strip() or file_id for block in blocks}
    if len(owners) > 1:
        raise unsupported("The planes or colours of this OME-TIFF are spread over several files")
    if file_id and owners - {file_id}:
        return []
    samples = max(
        (int(c.get("SamplesPerPixel", 1)) for c in pixels.iterfind("{*}Channel")), default=1
    )
    expected = _planes(pixels) * max(int(pixels.get("SizeC", 1)) // samples, 1)
    runs = [
        (
            int(block.get("IFD", 0)),
            int(block.get("PlaneCount", 1 if "IFD" in block.attrib else expected)),
        )
        for block in blocks
    ]
    return [
        page
        for first, count in runs or [(next_page, expected)]
        for page in range(first, min(first + count, page_count))
    ]


def _planes(pixels: Element) -> int:
    return int(pixels.get("SizeZ", 1)) * int(pixels.get("SizeT", 1))


def _channel(channel: Element) -> Channel:
    rgba = channel.get("Color")
    lighting = f"{channel.get('IlluminationType')} {channel.get('ContrastMethod')}"
    return Channel(
        name=channel.get("Name") or channel.get("Fluor") or "",
        colour=tuple((int(rgba) % 2**32).to_bytes(4)[:3]) if rgba else (),
        is_fluorescent="fluorescence" in lighting.lower()
        or bool(number(channel.get("ExcitationWavelength"))),
    )


def _length(element: Element, name: str) -> float | None:
    return microns(number(element.get(name)), element.get(f"{name}Unit", "µm"))


def _position(pixels: Element) -> tuple[float, float] | None:
    for plane in pixels.iterfind("{*}Plane[@PositionX][@PositionY]"):
        return float(plane.attrib["PositionX"]), float(plane.attrib["PositionY"])
    return None


def _only(powers: set[float | None]) -> float | None:
    return powers.pop() if len(powers) == 1 else None
