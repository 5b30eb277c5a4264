"""Downloads a zip file of patches, and unpacks it."""

import shutil
import zipfile
from collections.abc import Callable
from pathlib import Path

from slidegate.downloads.plan import Checksum, DownloadPlan, PlannedSlide, RemoteFile
from slidegate.downloads.transfer import download
from slidegate.errors import SlidegateError


def download_archive(url: str, md5: str, target: Path, on_bytes: Callable[[int], None]) -> None:
    """Download and unpack a zip file. `target` appears only when it is whole.

    An interrupted download carries on where it stopped.
    """
    stage, name = target.with_name(f".{target.name}.partial"), "patches.zip"
    file = RemoteFile(url, name, checksum=Checksum("md5", md5))
    plan = DownloadPlan([PlannedSlide(name, name, (file,))])
    (outcome,) = download(plan, stage, workers=1, on_bytes=on_bytes)
    if outcome.status == "failed":
        raise SlidegateError(f"{url}: {outcome.reason}.")
    unpacked = stage / "unpacked"
    try:
        with zipfile.ZipFile(stage / name) as archive:
            archive.extractall(unpacked)
    except zipfile.BadZipFile as error:
        raise SlidegateError(f"{url} is not a zip file that can be unpacked: {error}.") from error
    # Most archives wrap their class folders in one more.
    entries = [entry for entry in unpacked.iterdir() if entry.name != "__MACOSX"]
    (entries[0] if len(entries) == 1 and entries[0].is_dir() else unpacked).rename(target)
    shutil.rmtree(stage)
