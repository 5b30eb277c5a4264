"""Ventana's and Zeiss's own layouts, and focal stacks in scanners' files."""

import struct

import imagecodecs
import numpy as np
import pytest
import tifffile

from slidegate.slides.opening import open_slide
from slidegate.slides.pyramid import shrink
from slidegate.slides.readers.openslide_reader import _mirax_planes
from tests.support.shared import SHARED, needs_shared
from tests.support.slides import (
    error,
    level_pixels,
    problem_of,
    read_all,
    reader_of,
    tissue,
    worst_error,
    write_leica,
)

PIXELS = tissue(768, 512)
UNCOMPRESSED, JPEG_XR, ZSTD, ZSTD_WITH_HEADER = 0, 4, 5, 6


def write_ventana(path, direction, overlaps, layers=1):
    """Two rows of three frames. `overlaps` has a pair for the top row and one for the bottom."""
    rows, joints = [], []
    for row, (numbers, own) in enumerate(zip([(6, 5, 4), (1, 2, 3)], overlaps, strict=True)):
        starts = [0, 256 - own[0], 512 - sum(own)]
        rows.append(np.hstack([PIXELS[256 * row :][:256, x : x + 256] for x in starts]))
        joints += [(direction, *numbers[n : n + 2], own[n]) for n in (0, 1)]
    joints += [("UP", below, 7 - below, 0) for below in (1, 2, 3)]
    listed = "".join(
        f"<TileJointInfo FlagJoined='1' Confidence='100' Direction='{way}' Tile1='{first}' "
        f"Tile2='{second}' OverlapX='{overlap}' OverlapY='0'/>"
        for way, first, second, overlap in joints
    )
    layout = f"""<EncodeInfo Ver="2"><SlideStitchInfo>
      <ImageInfo AOIScanned="1" NumRows="2" NumCols="3" Width="256" Height="256" Pos-X="0"
        Pos-Y="0">{listed}</ImageInfo>
    </SlideStitchInfo><AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>\0"""
    settings = f'<iScan Magnification="20" ScanRes="0.5" Z-layers="{layers}"/>'
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for pixels, description, xmp in [
            (PIXELS[:40, :40], "Label_Image", settings),
            (np.vstack(rows), "level=0 mag=20 quality=95", layout),
            (shrink(np.vstack(rows), 4), "level=1 mag=5 quality=95", " "),
        ]:
            tags = [(700, "B", len(xmp), xmp.encode(), False)]
            tiff.write(
                pixels, tile=(256, 256), description=description, metadata=None, extratags=tags
            )
    return path


def test_ventanas_left_joints_give_what_openslide_makes_of_right_ones(tmp_path):
    left, right = (
        write_ventana(tmp_path / f"{way}.bif", way, [(24, 24)] * 2) for way in ("LEFT", "RIGHT")
    )
    assert (reader_of(left), reader_of(right)) == ("direct", "openslide")
    for downsample in (1, 4):
        assert np.array_equal(level_pixels(left, downsample), level_pixels(right, downsample))


def test_each_ventana_joint_has_its_own_overlap(tmp_path):
    path = write_ventana(tmp_path / "a.bif", "LEFT", [(0, 24), (16, 8)])
    assert np.array_equal(level_pixels(path), PIXELS[:, :744])
    assert np.array_equal(level_pixels(path, 4), shrink(PIXELS[:, :744], 4))


def write_czi(path, blocks, compression):
    """`blocks` are pixels, their downsample, and where they start along each dimension."""

    def segment(kind, content):
        return kind.ljust(16, b"\0") + struct.pack("<2q", len(content), len(content)) + content

    body, entries = b"", b""
    for number, (pixels, downsample, starts) in enumerate(blocks):
        stored = {"X": pixels.shape[1], "Y": len(pixels)}
        axes = {"X": 0, "Y": 0, "C": 0, "S": 0, "M": number} | starts
        kind = 3 if pixels.itemsize == 1 else 4
        entry = b"DV" + struct.pack("<iqii6xi", kind, 544 + len(body), 0, compression, len(axes))
        for axis, start in axes.items():
            length = stored.get(axis, 1)
            covered = length * downsample if axis in stored else 1
            entry += struct.pack("<4s2ifi", axis.encode(), start, covered, 0, length)
        data = pixels[..., ::-1].tobytes()
        if compression in (ZSTD, ZSTD_WITH_HEADER):
            data = b"\1" * (compression == ZSTD_WITH_HEADER) + imagecodecs.zstd_encode(data)
        elif compression:
            data = bytes(imagecodecs.jpegxr_encode(pixels.copy()))
        header = (struct.pack("<8xq", len(data)) + entry).ljust(256, b"\0")
        body, entries = body + segment(b"ZISRAWSUBBLOCK", header + data), entries + entry
    scale = "".join(f"<Distance Id='{axis}'><Value>5E-7</Value></Distance>" for axis in "XY")
    xml = f"""<ImageDocument><Metadata><Scaling><Items>{scale}</Items></Scaling><Information><Image>
      <SizeX>768</SizeX><SizeY>512</SizeY><SizeS>1</SizeS><ComponentBitCount>12</ComponentBitCount>
    </Image></Information></Metadata></ImageDocument>""".encode()
    places = []
    for kind, content in [
        (b"ZISRAWDIRECTORY", struct.pack("<i124x", len(blocks)) + entries),
        (b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml),
        (b"ZISRAWATTDIR", bytes(256)),
    ]:
        places.append(544 + len(body))
        body += segment(kind, content)
    header = struct.pack("<i48x2q4xq", 1, *places).ljust(512, b"\0")
    path.write_bytes(segment(b"ZISRAWFILE", header) + body)
    return path


def test_czi_with_jpeg_xr_gives_what_openslide_makes_of_it_uncompressed(tmp_path):
    blocks = [
        (PIXELS[:, :400], 1, {"X": -5000, "Y": 700}),
        (PIXELS[:, 360:], 1, {"X": -4640, "Y": 700}),
        (shrink(PIXELS, 4), 4, {"X": -5000, "Y": 700}),
    ]
    ours, reference = (write_czi(tmp_path / f"{n}.czi", blocks, n) for n in (JPEG_XR, UNCOMPRESSED))
    assert (reader_of(ours), reader_of(reference)) == ("direct", "openslide")
    for downsample in (1, 4):
        assert np.array_equal(level_pixels(ours, downsample), level_pixels(reference, downsample))
    assert worst_error(read_all(ours, threads=2), PIXELS) < 0.3


def test_a_czi_level_that_lacks_a_scene_is_not_used(tmp_path):
    first, second = PIXELS[:, :256], PIXELS[:, 512:]
    blocks = [(first, 1, {}), (shrink(first, 4), 4, {}), (second, 1, {"X": 512, "S": 1})]
    path = write_czi(tmp_path / "a.czi", blocks, JPEG_XR)
    assert np.array_equal(level_pixels(path), np.hstack([first, first * 0 + 255, second]))
    with open_slide(path) as slide:
        assert [level.downsample for level in slide.pyramid.levels] == [1]


@pytest.mark.parametrize("compression", [UNCOMPRESSED, ZSTD, ZSTD_WITH_HEADER])
def test_czi_with_axes_of_one_plane(tmp_path, compression):
    path = write_czi(tmp_path / "a.czi", [(PIXELS, 1, {"Z": 0, "T": 0})], compression)
    assert np.array_equal(level_pixels(path), PIXELS)


def test_czi_of_12_bits(tmp_path):
    path = write_czi(tmp_path / "a.czi", [(PIXELS.astype("u2") << 4, 1, {})], JPEG_XR)
    assert error(level_pixels(path), PIXELS) == 0


@pytest.mark.parametrize("share", [0.0001, 0.5, 0.999])
def test_a_truncated_czi_is_unreadable(tmp_path, share):
    data = (path := write_czi(tmp_path / "a.czi", [(PIXELS, 1, {})], JPEG_XR)).read_bytes()
    path.write_bytes(data[: int(share * len(data))])
    assert problem_of(path).startswith("unreadable")


@pytest.mark.parametrize("compression", [UNCOMPRESSED, JPEG_XR])
@pytest.mark.parametrize(("axis", "status"), [("Z", "focal_stack"), ("C", "not_brightfield")])
def test_czi_with_planes_or_channels(tmp_path, axis, status, compression):
    blocks = [(PIXELS[:256, :256], 1, {axis: n}) for n in range(2)]
    assert problem_of(write_czi(tmp_path / "a.czi", blocks, compression)).startswith(status)


def test_a_ventana_stack(tmp_path):
    path = write_ventana(tmp_path / "a.bif", "RIGHT", [(0, 0)] * 2, layers=3)
    assert problem_of(path).startswith("focal_stack: The file holds 3 planes")


@pytest.mark.parametrize("volumetric", [False, True], ids=["pages", "depth"])
def test_an_aperio_stack(tmp_path, volumetric):
    options = {"description": "Aperio Image Library\n|MPP = 0.5", "metadata": None}
    path, stack = tmp_path / "a.svs", np.stack([PIXELS] * 2)
    tifffile.imwrite(path, stack, tile=(256, 256), volumetric=volumetric, **options)
    assert problem_of(path).startswith("focal_stack: The file holds 2 planes")


def test_a_leica_stack(tmp_path):
    write_leica(path := tmp_path / "a.scn", PIXELS, 0.5, offset=(0, 0))
    plane = '<dimension sizeX="768" sizeY="512" r="0" z="1" ifd="0"/></pixels>'
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace("</pixels>", plane))
    assert problem_of(path).startswith("focal_stack: The file holds 2 planes")


@needs_shared
def test_a_hamamatsu_stack(tmp_path):
    """The first page's entries are stored again, as a second page."""
    data = bytearray((SHARED / "slides/test3-TRITC 2 (560).ndpi").read_bytes())
    (first,) = struct.unpack_from("<Q", data, 4)
    (count,) = struct.unpack_from("<H", data, first)
    link = first + 2 + 12 * count
    copy = data[first : link + 8 + 4 * count]
    struct.pack_into("<Q", data, link, len(data))
    (path := tmp_path / "a.ndpi").write_bytes(data + copy)
    assert problem_of(path).startswith("focal_stack: The file holds 2 planes")


def test_a_mirax_stack():
    layers = {"COUNT": "2", "0_NAME": "Slide zoom level", "0_COUNT": "9"}
    layers |= {"1_NAME": "Microscope focus level", "1_COUNT": "5"}
    assert _mirax_planes({f"mirax.HIERARCHICAL.HIER_{k}": v for k, v in layers.items()}) == 5
    layers["1_VAL_0"] = "ExtFocusLevel"
    assert _mirax_planes({f"mirax.HIERARCHICAL.HIER_{k}": v for k, v in layers.items()}) == 1
    assert _mirax_planes({}) == 1
