import base64
import io
import json
import re
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image

from slidegate.api import load_model
from slidegate.backends.pyfunc import packaged_in
from slidegate.features.bags import Bag
from slidegate.features.embedding import SlideInput
from slidegate.features.tissue import TISSUE_FILE
from slidegate.inference.card import CARD_FILE, Card
from slidegate.inference.predictor import Predictor
from slidegate.predicting.results_folder import ResultsFolder
from slidegate.predicting.slide_reports import SlideReport
from slidegate.reports.slide_pages import Heading
from slidegate.slides.writing import write_slide
from slidegate.training.examples import HeldBag
from tests.support import bags
from tests.support.extractors import classifier_of, extractor_of
from tests.support.lesions import LESION_TILES, lesion_slide
from tests.support.packages import package
from tests.support.slides import write_leica

# In µm, and without symmetry, so that a flip or a swap of x and y shows.
WIDTH, HEIGHT, LESION = 704, 512, (256, 128, 256, 128)


def picture_of(page, alt):
    (data,) = re.findall(f'alt="{alt}" src="data:image/jpeg;base64,([^"]+)"', page.read_text())
    return np.array(Image.open(io.BytesIO(base64.b64decode(data)))).astype(int)


def objects_of(path, kind):
    """Each object's properties, and its left, top, right and bottom."""
    features = json.loads(path.read_text())["features"]
    own = [feature for feature in features if feature["properties"]["objectType"] == kind]
    rings = np.array([feature["geometry"]["coordinates"][0] for feature in own])
    assert (rings[:, 0] == rings[:, -1]).all()
    return [feature["properties"] for feature in own], np.hstack([rings.min(1), rings.max(1)])


def in_lesion(boxes):
    x, y, width, height = LESION
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return ((centres > (x, y)) & (centres < (x + width, y + height))).all(axis=1)


def report(predictor, path, out, **options):
    """What `predict` has the model's process do."""
    examined, folder = predictor.examine(path, maps=True, **options), ResultsFolder(out)
    SlideReport(folder, Heading("a", "a", "model", "0"), predictor.card, path, None)(examined)
    return folder.page("a"), folder.geojson("a")


@pytest.mark.parametrize(("mpp", "offset"), [(0.5, None), (0.25, None), (0.5, (1300, 2100))])
def test_a_planted_lesion_is_hot_in_the_picture_and_the_geojson(model, tmp_path, mpp, offset):
    pixels = lesion_slide(WIDTH, HEIGHT, LESION, mpp=mpp)
    path = tmp_path / ("a.scn" if offset else "a.svs")
    write_leica(path, pixels, mpp, offset) if offset else write_slide(path, pixels, mpp)
    assert list(model.predict(path, out=tmp_path).slides["lesion"]) == ["present"]

    # QuPath counts from the corner of the scanned area, which is where `pixels` starts.
    tiles, boxes = objects_of(tmp_path / "heatmaps/a.geojson", "tile")
    inside = in_lesion(boxes * mpp)
    assert (len(tiles), inside.sum()) == (80, 8), "All the tissue, and not only the bag's 48."
    assert boxes[:, :2].min(axis=0).tolist() == [0, 0]
    assert set((boxes[:, 2:] - boxes[:, :2]).ravel()) == {64 / mpp}
    for label in ("lesion: present", "benign: no"):
        values = np.array([tile["measurements"][label] for tile in tiles])
        assert values[inside].min() > max(values[~inside].max(), 0)
    marks, boxes = objects_of(tmp_path / "heatmaps/a.geojson", "annotation")
    assert marks[0]["name"] == "lesion: present 1"
    assert in_lesion(boxes * mpp)[:8].all()

    page = tmp_path / "heatmaps/a.html"
    heat = picture_of(page, "Heatmap of lesion: present")
    rows, columns = np.nonzero(heat[..., 0] - heat[..., 2] > 40)
    found = np.percentile([columns, rows], [0.1, 99.9], axis=1).ravel() * WIDTH / heat.shape[1]
    assert found == pytest.approx([256, 128, 512, 256], abs=4)
    stroma = pixels[-100:, :100].mean()
    assert picture_of(page, "Tile 1 of lesion: present").mean() < stroma - 20


def test_the_prediction_is_that_of_the_capped_bag_with_heatmaps_or_without(
    model, packaged, tmp_path
):
    write_slide(path := tmp_path / "a.svs", lesion_slide(WIDTH, HEIGHT, LESION), 0.5)
    capped, whole = (
        next(extractor_of(LESION_TILES).embed([SlideInput.at(path)], whole=whole)).arrays
        for whole in (False, True)
    )
    scores = Predictor(packaged).score({"a": HeldBag(Bag.of(capped)), "b": HeldBag(Bag.of(whole))})
    numbers = ["lesion_present", "distance"]
    expected, uncapped = scores[numbers].to_numpy()
    assert uncapped != pytest.approx(expected, abs=1e-3)
    for heatmaps in (True, False):
        table = model.predict(path, out=tmp_path, heatmaps=heatmaps).slides
        assert table[numbers].to_numpy()[0] == pytest.approx(expected, abs=1e-4)
        assert (tmp_path / "heatmaps/a.html").exists() == heatmaps


def test_a_model_of_the_low_magnification_maps_its_larger_tiles(packaged, small, tmp_path):
    card = Card.read(packaged)
    settings = card.model.model_copy(update={"name": "abmil", "magnification": "low"})
    blueprint = bags.Blueprint(
        scheme=card.decider.scheme, settings=settings, features=512, context=False
    )
    familiar = [Bag(np.full((1, 512), n, np.float16)) for n in range(2)]
    folder = package(tmp_path / "low", [bags.Classifier(blueprint)], familiar, card.extraction)
    _, geojson = report(Predictor(folder), small(tmp_path / "a.svs"), tmp_path)
    corners = [[x, y, x + 256, y + 256] for y in (0, 256) for x in (0, 256)]
    assert objects_of(geojson, "tile")[1].tolist() == corners


def test_a_tumour_model_maps_the_tumour_and_shows_why_it_found_none(packaged, small, tmp_path):
    folder = shutil.copytree(packaged, tmp_path / "model")
    kinds = (
        np.array([lesion_slide(128, 64, box, mpp=1, seed=seed)[:, :64] for seed in range(12)])
        for box in (None, (0, 0, 64, 64))
    )
    tissue, _ = classifier_of(folder / TISSUE_FILE, *kinds, mpp=1)
    card = Card.read(folder)
    extraction = card.extraction.model_copy(update={"tissue": tissue})
    card = card.model_copy(update={"extraction": extraction})
    (folder / CARD_FILE).write_text(card.model_dump_json())
    predictor = Predictor(folder)

    page, geojson = report(predictor, small(tmp_path / "a.svs"), tmp_path / "ill")
    assert objects_of(geojson, "tile")[1][:, :2].tolist() == [[0, 0], [128, 0]]
    assert picture_of(page, "Tissue map").size
    page, geojson = report(predictor, small(tmp_path / "a.svs", ill=False), tmp_path / "well")
    assert "calls none of its 16 tiles TUM" in page.read_text()
    assert picture_of(page, "Tissue map").size
    assert not geojson.exists()


def test_imported_features_give_geojson_where_their_coordinates_allow(tmp_path):
    familiar = [bags.bag(9, seed) for seed in range(8)]
    classifier = bags.classifier(name="abmil", magnification="high")
    package(packaged_in(tmp_path / "model"), [classifier], familiar)
    corners = np.array([[x, y] for x in (1000, 1448, 2792) for y in (300, 748, 1196)])
    files = {
        "clam": {"features": familiar[0].features, "coords": corners},
        "stamp": {"feats": familiar[0].features, "coords": corners / 4},
        "nowhere": {"features": familiar[0].features},
        "other": {"features": np.ones((9, 7))},
    }
    for name, arrays in files.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.update(arrays)
    folder = packaged_in(tmp_path / "model")
    card = Card.read(folder)
    imported = card.imported.model_copy(update={"width": bags.FEATURES})
    (folder / CARD_FILE).write_text(
        card.model_copy(update={"imported": imported}).model_dump_json()
    )
    model, out = load_model(tmp_path / "model"), tmp_path / "out"

    table = model.predict(tmp_path, out=out).slides.set_index("slide_id")
    assert list(table.index[table["status"] == "ok"]) == ["clam", "nowhere", "stamp"]
    assert "cannot be mixed" in table.loc["other", "reason"]
    assert [path.stem for path in out.glob("heatmaps/*.geojson")] == ["clam"]
    model.predict(tmp_path, out=out, mpp=0.25)
    for name in ("clam", "stamp"):
        boxes = objects_of(out / f"heatmaps/{name}.geojson", "tile")[1]
        assert (boxes == np.hstack([corners, corners + 448])).all()
