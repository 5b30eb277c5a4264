import cv2
import numpy as np
import pytest

from slidegate.cohorts.outline_matching import outlines_for
from slidegate.errors import InputError
from slidegate.slides.grid import plan_tiles, survey_slide
from slidegate.slides.opening import open_slide
from slidegate.slides.outline_choice import OutlineFile
from slidegate.slides.outline_files import read_outlines
from slidegate.slides.pictures import qc_picture
from slidegate.slides.problems import SlideProblem
from slidegate.study.cohort import RegionChoice
from slidegate.study.tiles import Tiles
from tests.support.outlines import aperio, asap, box, geojson
from tests.support.slides import tissue, write_leica
from tests.support.tables import cases, small_study

TILES = Tiles(size=32, mpp=[0.5, 1], limit=None, drop=[])
# In pixels at 20x, from the corner of the scanned area.
OUTER = [[40, 70], [600, 25], [560, 470], [300, 380], [70, 490]]
HOLE, NECROSIS = [[200, 130], [390, 150], [290, 310]], box(450, 100, 640, 230)
WRITERS = {"s.geojson": geojson, "asap.xml": asap, "aperio.xml": aperio}


@pytest.fixture(scope="module", params=[0.5, 0.25])
def slide(request, tmp_path_factory):
    path, zoom = tmp_path_factory.mktemp("slide") / "s.scn", int(0.5 / request.param)
    write_leica(path, tissue(640 * zoom, 512 * zoom, request.param), request.param, (701, 333))
    with open_slide(path, None) as opened:
        yield opened, zoom


def surveyed(slide, path, text, **choice):
    path.write_text(text)
    return survey_slide(slide, TILES, OutlineFile(path, RegionChoice(**choice)))


@pytest.mark.parametrize("name", WRITERS)
def test_tiles_lie_mostly_inside_and_none_wholly_inside_is_lost(slide, tmp_path, name):
    opened, zoom = slide
    corner = np.array(opened.pyramid.bounds[:2])
    assert corner.min() > 300
    outer, hole, necrosis, stroma = (
        (np.array(ring) * zoom + corner * name.endswith("xml")).tolist()
        for ring in (OUTER, HOLE, NECROSIS, box(0, 0, 640, 60))
    )
    text = WRITERS[name](("Tumor", outer, hole), ("Necrosis", necrosis), ("Stroma", stroma))
    survey = surveyed(opened, tmp_path / name, text, keep=["tumor"], drop=["Necrosis", "Hole"])
    kept = {tuple(xy) for xy in plan_tiles(opened, TILES, survey).coords - corner}

    inside, side = np.zeros((512 * zoom, 640 * zoom), np.uint8), 32 * zoom
    for ring, value in ((OUTER, 1), (HOLE, 0), (NECROSIS, 0)):
        cv2.fillPoly(inside, [np.array(ring) * zoom], value)
    shares = {
        (x, y): inside[y : y + side, x : x + side].mean()
        for x, y in plan_tiles(opened, TILES).coords - corner
    }
    assert len(shares) > 250
    assert min(shares[xy] for xy in kept) > 0.46  # The drawing is exact to a pixel.
    assert kept >= {xy for xy, share in shares.items() if share > 0.54}
    assert 80 < len(kept) < 200
    assert (np.array(qc_picture(survey)) == (255, 0, 255)).all(axis=2).sum() > 1000


def test_a_line_that_crosses_itself_keeps_both_loops(slide, tmp_path):
    bow = geojson(("Tumor", [[0, 0], [400, 400], [400, 0], [0, 400]]))
    assert surveyed(slide[0], tmp_path / "s.json", bow).outline.area == pytest.approx(80_000)


def test_drop_alone_leaves_the_rest_of_the_tissue(slide, tmp_path):
    opened, zoom = slide
    text = geojson(("Necrosis", box(0, 0, 100, 100)), ("Tumor", box(200, 200, 300, 300)))
    survey = surveyed(opened, tmp_path / "s.json", text, drop=["Necrosis"])
    assert survey.outline.area == pytest.approx(640 * 512 * zoom**2 - 100**2, rel=0.01)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (geojson(("Stroma", OUTER)), "no_outline"),
        (geojson(("Tumor", box(5000, 5000, 9000, 9000))), "bad_outline"),
        (geojson(("Tumor", OUTER))[:-20], "bad_outline"),
        ('{"type": "Polygon", "coordinates": [[[1, 2]]]}', "bad_outline"),
        (geojson(("Tumor", box(3, 3, 9, 9))), "no_tissue"),
    ],
)
def test_outlines_that_give_no_tiles_give_a_status(slide, tmp_path, text, status):
    with pytest.raises(SlideProblem) as caught:
        plan_tiles(slide[0], TILES, surveyed(slide[0], tmp_path / "s.json", text, keep=["Tumor"]))
    assert caught.value.status == status


def test_the_audit_finds_each_slides_file_and_names_all_faults(tmp_path):
    table = "patient,slide,idh\n" + "".join(f"P{n},s{n},mutant\n" for n in range(4))
    regions = {"path": "outlines", "keep": "Tumor", "drop": "Nekrosis"}
    study = small_study(tmp_path).make(table, [f"s{n}.svs" for n in range(4)], regions=regions)
    study.write("outlines/S0.svs.geojson", geojson(("Tumor", OUTER), ("Necrosis", HOLE)))
    study.write("outlines/checked/s1.xml", aperio(("Stroma", OUTER)))
    study.write("outlines/s2.xml", "<html/>")
    audit = study.audit()
    assert cases(audit, "slides without outlines") == [
        "a: s1 has none of Tumor",
        "a: s3 has no file",
    ]
    assert len(cases(audit, "classes of outline that are passed over")) == 2
    assert "s2.xml cannot be read" in cases(audit, "outlines that cannot be read")[0]
    assert (
        "'Nekrosis'. The files have Tumor, Necrosis"
        in cases(audit, "a class that no outline has")[0]
    )


def test_a_slide_does_not_get_the_outlines_of_its_namesake(tmp_path):
    (tmp_path / "South").mkdir()
    (tmp_path / "South/1.geojson").touch()
    assert outlines_for({"N-1": "North/1.svs"}, tmp_path, ["South/1.svs"]) == {}
    assert list(outlines_for({"S-1": "South/1.svs"}, tmp_path, ["North/1.svs"])) == ["S-1"]
    (tmp_path / "1.xml").touch()
    with pytest.raises(InputError, match="could be for"):
        outlines_for({"N-1": "North/1.svs"}, tmp_path, ["South/1.svs"])


def test_aperios_negative_regions_in_a_layer_of_their_own_cut_every_layer(tmp_path):
    text = aperio(("Tumor", box(0, 0, 100, 100)), ("Holes", [], box(10, 10, 20, 20)))
    (tmp_path / "s.xml").write_text(
        text.replace('<Region Type="0" NegativeROA="0"><Vertices></Vertices></Region>', "")
    )
    assert [outline.area.area for outline in read_outlines(tmp_path / "s.xml")] == [9900]
