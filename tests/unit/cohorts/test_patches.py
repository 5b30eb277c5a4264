import shutil

import pandas as pd
import pytest

from slidegate.cohorts.manifest import Checksums
from slidegate.cohorts.patches import cut_from, list_patches
from slidegate.errors import InputError
from slidegate.study.tissue import Tissue
from slidegate.study.workspace import Workspace
from tests.support.patches import write_patches
from tests.support.shared import SHARED, needs_shared


def listed(folder, *sources, **settings):
    patches = [{"mpp": 0.5} | (s if isinstance(s, dict) else {"path": s}) for s in sources]
    tissue = Tissue.model_validate({"patches": patches} | settings)
    return list_patches(tissue, Workspace(folder), Checksums(folder / "sums.sqlite"))


def test_sources_merge_by_class_and_each_class_is_split_80_10_10(tmp_path):
    write_patches(tmp_path / "a", 30)
    write_patches(tmp_path / "b", 20, names={"tumour": "TUM", "str": "STR"}, seed=1)
    (tmp_path / "a/TUM/._s0-0.png").write_text("macOS")
    patches = listed(tmp_path, "a", {"path": "b", "rename": {"tumour": "TUM"}}, leave_out="norm")
    sizes = patches.groupby(["class", "part"]).size().to_dict()
    parts = {"train": 40, "validation": 5, "test": 5}
    assert sizes == {(name, part): n for name in ("STR", "TUM") for part, n in parts.items()}


def test_the_split_follows_the_seed_and_not_the_file_names(tmp_path):
    write_patches(tmp_path / "a")
    first = listed(tmp_path, "a")[["checksum", "part"]]
    (tmp_path / "a/TUM/s0-0.png").rename(tmp_path / "a/TUM/z.png")
    shutil.copy(tmp_path / "a/STR/s0-0.png", tmp_path / "a/STR/copy.png")
    assert listed(tmp_path, "a")[["checksum", "part"]].equals(first)
    assert not listed(tmp_path, "a", training={"seed": 1})["part"].equals(first["part"])


def test_a_source_slide_is_never_on_two_sides(tmp_path):
    write_patches(tmp_path / "a")
    patches = listed(tmp_path, {"path": "a", "slide": r"/(s\d)-"})
    assert patches.groupby("slide")["part"].nunique().to_dict() == {f"s{n}": 1 for n in range(5)}
    assert patches["part"].nunique() == 3


@pytest.mark.parametrize(
    ("sources", "settings", "message"),
    [
        (["nowhere"], {}, "there is no folder"),
        (["."], {}, "one picture in two classes|one class at most"),
        (["a/TUM"], {}, "outside its class folders"),
        (["a"], {"leave_out": "NROM"}, "no class 'NROM'. Did you mean 'NORM'"),
        (["a", "b"], {}, "b has no class TUM, and its tumour match no other"),
        ([{"path": "a", "rename": {"Tum": "X"}}], {}, "no folder 'Tum'"),
        ([{"path": "a", "slide": "slide(.)"}], {}, "finds no slide in"),
        (["a", {"path": "a", "rename": {"TUM": "STR"}}], {}, "one picture in two classes"),
        (["a", {"path": "b", "rename": {"tumour": "rare"}}], {}, "rare have fewer"),
    ],
)
def test_mistakes_are_named(tmp_path, sources, settings, message):
    write_patches(tmp_path / "a", 10)
    if "b" in str(sources):
        write_patches(tmp_path / "b", 3, names={"tumour": "TUM"}, seed=1)
    with pytest.raises(InputError, match=message):
        listed(tmp_path, *sources, **settings)


def test_the_slides_that_patches_were_cut_from_are_found_by_name():
    patches = pd.DataFrame(
        {
            "path": ["TUM/tcga_ab_0012-01Z_x7_y9.png", "STR/17-4.png", "STR/a.png"],
            "slide": ["", "17-A", "2019-0412"],
        }
    )
    ids = {"TCGA-AB-0012": True, "TCGA-AB-0001": False, "17": True, "17-B": False, "4": False}
    ids |= {"2019": False, "2019_412": True}
    assert list(cut_from(patches, pd.Series(list(ids)))) == list(ids.values())


@needs_shared
def test_kather_2016_splits_by_its_ten_slides(tmp_path):
    source = {"path": str(SHARED / "kather2016"), "slide": r"CRC-Prim-HE-(\d+)"}
    patches = listed(tmp_path, source, tumour="01_TUMOR")
    assert (patches["class"].nunique(), patches["slide"].nunique()) == (8, 10)
    assert patches.groupby("slide")["part"].nunique().max() == 1
