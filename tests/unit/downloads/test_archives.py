import hashlib
import io
import zipfile

import pytest

from slidegate.downloads.archives import download_archive
from slidegate.errors import SlidegateError


def served(site, *names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, name)
    site.routes["/patches.zip"] = buffer.getvalue()
    return f"{site.url}/patches.zip", hashlib.md5(buffer.getvalue()).hexdigest()


@pytest.mark.parametrize("wrapper", ["", "NCT-CRC-HE-100K/"])
def test_the_class_folders_end_up_in_the_target_and_nothing_else_stays(site, tmp_path, wrapper):
    url, md5 = served(site, f"{wrapper}TUM/a.tif", f"{wrapper}STR/b.tif")
    download_archive(url, md5, tmp_path / "patches", lambda _: None)
    files = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    assert files == {"patches/TUM/a.tif", "patches/STR/b.tif"}


def test_other_bytes_leave_no_folder(site, tmp_path):
    url, _ = served(site, "TUM/a.tif")
    with pytest.raises(SlidegateError, match="its md5 is"):
        download_archive(url, "0" * 32, tmp_path / "patches", lambda _: None)
    assert not (tmp_path / "patches").exists()
