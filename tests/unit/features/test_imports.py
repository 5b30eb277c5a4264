import h5py
import numpy as np
import pytest

from slidegate.errors import InputError
from slidegate.features.imports import Provenance, import_features, require_alike
from slidegate.slides.problems import SlideProblem
from tests.support.shared import SHARED, needs_shared

FEATURES = np.random.default_rng(0).random((6, 8), dtype=np.float32)
COORDS = np.arange(12).reshape(6, 2)


def file_with(path, attributes=(), **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
        for (owner, name), value in dict(attributes).items():
            file[owner].attrs[name] = value
    return path


@pytest.mark.parametrize(
    ("dataset", "attributes", "encoder", "tile_um", "unit"),
    [
        pytest.param("features", {}, None, None, "level-0 pixels", id="CLAM"),
        pytest.param(
            "features",
            {
                ("features", "encoder"): "uni_v1",
                ("coords", "patch_size"): 256,
                ("coords", "target_magnification"): 20,
            },
            *("uni_v1", 128, "level-0 pixels"),
            id="TRIDENT",
        ),
        pytest.param(
            "feats",
            {("/", "extractor"): "ctranspath", ("/", "tile_size_um"): 256.0},
            *("ctranspath", 256, "micrometres"),
            id="STAMP",
        ),
    ],
)
def test_each_tools_file_gives_its_features_and_what_made_them(
    tmp_path, dataset, attributes, encoder, tile_um, unit
):
    found = import_features(
        file_with(tmp_path / "a.h5", attributes, coords=COORDS, **{dataset: FEATURES})
    )
    assert np.array_equal(found.arrays["features"], FEATURES.astype(np.float16))
    assert np.array_equal(found.arrays["coords"], COORDS)
    assert (found.provenance, found.coords_unit) == (
        Provenance(encoder=encoder, tile_um=tile_um, width=8, per_slide=False),
        unit,
    )


def test_the_authors_repeats_are_dropped_and_their_pairs_kept(tmp_path):
    rows, parents = np.arange(2500) % 6, np.array([1, 1, 0, 0, 0, 2])
    high = file_with(
        tmp_path / "20x.h5", Res_feature=FEATURES[rows][None], patches_coor=COORDS[rows]
    )
    low = file_with(tmp_path / "10x.h5", Res_feature=FEATURES[parents][rows][None])
    arrays, expected = import_features(high, low).arrays, FEATURES.astype(np.float16)
    assert np.array_equal(arrays["features"], expected)
    assert np.array_equal(arrays["context_features"][arrays["context_index"]], expected[parents])
    assert len(arrays["context_features"]) == 3


def test_features_and_coordinates_of_different_lengths_are_refused(tmp_path):
    with pytest.raises(SlideProblem, match="features for 6 tiles and coordinates for 4"):
        import_features(file_with(tmp_path / "a.h5", features=FEATURES, coords=COORDS[:4]))


@pytest.mark.parametrize("placed", [True, False])
def test_the_limit_takes_tiles_from_all_over_the_slide(tmp_path, placed):
    coords = np.argwhere(np.ones((40, 40))) * 113.5 + 7
    datasets = {"feats": np.ones((1600, 2))} | ({"coords": coords} if placed else {})
    imported = import_features(file_with(tmp_path / "a.h5", **datasets))
    assert len(imported.rows_within(None)) == 1600
    counts, *_ = np.histogram2d(*coords[imported.rows_within(400)].T, bins=4)
    assert counts == pytest.approx(np.full((4, 4), 25), abs=1 if placed else 12)


def test_magnifications_of_other_tools_are_not_paired_by_guess(tmp_path):
    high, low = (file_with(tmp_path / name, features=FEATURES) for name in ("high.h5", "low.h5"))
    with pytest.raises(SlideProblem, match="does not pair"):
        import_features(high, low)


@pytest.mark.parametrize(
    ("features", "status"),
    [
        (np.zeros((0, 8)), "no_tissue"),
        (np.zeros(0), "no_tissue"),
        (FEATURES * 1e6, "unreadable"),
        (FEATURES * np.nan, "unreadable"),
    ],
)
def test_unusable_features_get_a_status(tmp_path, features, status):
    with pytest.raises(SlideProblem) as caught:
        import_features(file_with(tmp_path / "a.h5", features=features))
    assert caught.value.status == status


@pytest.mark.parametrize(
    "other", [{"encoder": "virchow"}, {"tile_um": 256}, {"width": 512}, {"context": True}]
)
def test_features_are_never_mixed(other):
    stated = Provenance(encoder="uni", tile_um=128, width=1024)
    assert require_alike(stated, Provenance(encoder="UNI", tile_um=129), "a", "b") == stated
    with pytest.raises(InputError, match="cannot be mixed"):
        require_alike(stated, Provenance(**other), "a", "b")


@needs_shared
def test_real_files():
    with_coords, without = (import_features(path) for path in sorted(SHARED.glob("features/TCGA*")))
    assert {"coords" in found.arrays for found in (with_coords, without)} == {True, False}
    with pytest.raises(SlideProblem, match="holds no features, only coords"):
        import_features(SHARED / "features/clam-patches.h5")
