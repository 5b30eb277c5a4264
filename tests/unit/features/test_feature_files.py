import h5py
import numpy as np
import pytest
import torch

from slidegate.features.imports import import_features
from slidegate.slides.formats import find_feature_files
from slidegate.slides.problems import SlideProblem
from tests.support.tables import cases, small_study

BAG = np.arange(24, dtype=np.float32).reshape(6, 4)


def write_h5(path, values, **stated):
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = values, np.zeros((6, 2))
        file.attrs.update(stated)


@pytest.mark.parametrize(
    "saved",
    [torch.tensor(BAG), BAG, torch.tensor(BAG).bfloat16()[None], {"features": torch.tensor(BAG)}],
)
def test_a_pt_file_gives_its_bag(tmp_path, saved):
    torch.save(saved, tmp_path / "s.pt")
    found = import_features(tmp_path / "s.pt")
    assert np.array_equal(found.arrays["features"], BAG)


def test_code_in_a_pt_file_is_not_run(tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    torch.save({"features": torch.tensor(BAG), "more": Toucher()}, tmp_path / "s.pt")
    with pytest.raises(SlideProblem, match="could run code"):
        import_features(tmp_path / "s.pt")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("vector", [BAG[0], BAG[:1]])
def test_a_slides_one_vector_is_a_bag_of_one_without_its_tiles_places(tmp_path, vector):
    write_h5(tmp_path / "s.h5", vector, encoder="titan")
    found = import_features(tmp_path / "s.h5")
    assert (found.arrays.keys(), found.arrays["features"].shape) == ({"features"}, (1, 4))
    assert found.provenance.is_complete


def test_clams_h5_file_is_preferred_to_its_pt_file(tmp_path):
    for name in ("h5_files/a.h5", "pt_files/a.pt", "pt_files/b.pt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in find_feature_files(tmp_path)] == ["a.h5", "b.pt"]


def test_validate_reports_all_problems_of_an_import_at_once(tmp_path):
    table = "patient,slide,idh\n" + "".join(f"P{n},s{n},mutant\n" for n in range(7))
    study = small_study(tmp_path).make(
        table,
        study={"cohorts": {"a": {"role": "external", "table": "t.csv", "features": "slides"}}},
    )
    for n, encoder in enumerate(["uni_v2", "uni_v2", "uni2", "uni_v1"]):
        write_h5(tmp_path / f"slides/s{n}.h5", BAG + n, encoder=encoder, tile_size_um=128)
    write_h5(tmp_path / "slides/s4.h5", BAG + 4)
    write_h5(tmp_path / "slides/s5.h5", BAG[:5], encoder="uni2", tile_size_um=128)
    study.write("slides/s6.pt", "cut short")
    audit = study.audit()
    (mixed,) = cases(audit, "features cannot be mixed")
    assert "s3.h5: uni_v1 on 128 µm tiles, 4 values, but most files hold uni_v2" in mixed
    assert "s4.h5" in cases(audit, "features of unknown origin")[0]
    assert len(cases(audit, "feature files that cannot be used")) == 2
