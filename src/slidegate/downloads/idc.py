"""The Imaging Data Commons: a slide is one DICOM series, a folder in a public bucket.

The index in idc-index-data has no slide ids, so it only narrows the search to a patient's series.
The header of each series then says which slide it shows (ContainerIdentifier).
"""

import io
import math
import re
import struct
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import boto3
import idc_index_data
import pandas as pd
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from slidegate.downloads.plan import (
    Checksum,
    DownloadPlan,
    PlannedSlide,
    RemoteFile,
    choose,
)
from slidegate.errors import SlidegateError
from slidegate.study.sources import IdcSource

_LOOKUPS_AT_ONCE = 16
_HEADER_BYTES = 32 * 1024
_CONTAINER = Tag("ContainerIdentifier")


@dataclass(frozen=True)
class Series:
    description: str
    bucket: str
    folder: str
    file_count: int


@dataclass(frozen=True)
class _Contents:
    container: str = ""
    files: tuple[RemoteFile, ...] = ()
    problem: str = ""


def plan_idc(source: IdcSource, slides: Mapping[str, str]) -> DownloadPlan:
    """Find the DICOM series of each of `slides`, which maps slide ids to patient ids."""
    candidates = candidate_series(slides)
    contents = _inspect_all({series for found in candidates.values() for series in found}, source)
    offers = [
        PlannedSlide(slide_id, slide_id, contents[series].files, is_folder=True)
        for slide_id, found in candidates.items()
        for series in found
        if _is_slide(contents[series].container, slide_id, slides[slide_id])
    ]
    plan = choose(slides, offers, f"IDC's index {idc_index_data.__version__}")
    for slide_id in plan.unavailable:
        for series in candidates[slide_id]:
            if problem := contents[series].problem:
                plan.unavailable[slide_id] = f"s3://{series.bucket}/{series.folder}: {problem}"
    return plan


def candidate_series(slides: Mapping[str, str]) -> dict[str, list[Series]]:
    """Return the series that each slide could be, from the installed index alone."""
    if not slides:
        return {}
    # IDC's client, idc-index, would load every column of a million rows and start s5cmd.
    index = pd.read_parquet(
        idc_index_data.IDC_INDEX_PARQUET_FILEPATH,
        columns=[
            *("PatientID", "SeriesDescription"),
            *("aws_bucket", "crdc_series_uuid", "instanceCount"),
        ],
        filters=[("Modality", "==", "SM")],
    )
    patients = index["PatientID"].str.upper()
    wanted = index.assign(PatientID=patients)[patients.isin(list(map(str.upper, slides.values())))]
    by_patient: dict[str, list[Series]] = {}
    for patient, *fields in wanted.fillna({"SeriesDescription": ""}).itertuples(index=False):
        by_patient.setdefault(patient, []).append(Series(*fields))
    return {
        slide_id: [
            series
            for series in by_patient.get(patient.upper(), [])
            if _may_be(series, slide_id.upper())
        ]
        for slide_id, patient in slides.items()
    }


def _may_be(series: Series, slide_id: str) -> bool:
    # TCGA's descriptions end as its barcodes do: "Frozen HE TP BS1". CPTAC's are all alike.
    last_word = series.description.rpartition(" ")[2]
    return not slide_id.startswith("TCGA-") or slide_id.endswith(f"-{last_word}")


def _is_slide(container: str, slide_id: str, patient: str) -> bool:
    # CPTAC-2 names its files "<patient>-<container>".
    return slide_id.upper() in {container.upper(), f"{patient}-{container}".upper()}


def _inspect_all(series: set[Series], source: IdcSource) -> dict[Series, _Contents]:
    config = Config(
        signature_version=UNSIGNED,
        s3={"addressing_style": "path"},
        retries={"mode": "standard"},
        max_pool_connections=_LOOKUPS_AT_ONCE,
    )
    try:
        client = boto3.Session().client(
            "s3", endpoint_url=source.endpoint, region_name="us-east-1", config=config
        )
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            found = pool.map(lambda one: _inspect(client, one), series)
            return dict(zip(series, found, strict=True))
    except (BotoCoreError, ClientError) as error:
        raise SlidegateError(f"Cannot look slides up at {source.endpoint}: {error}") from error


def _inspect(client: Any, series: Series) -> _Contents:
    pages = client.get_paginator("list_objects_v2").paginate(
        Bucket=series.bucket, Prefix=f"{series.folder}/"
    )
    entries = [entry for page in pages for entry in page.get("Contents", []) if entry["Size"]]
    if len(entries) != series.file_count:
        return _Contents(
            problem=f"the bucket has {len(entries)} files and the index says {series.file_count}; "
            "upgrade idc-index-data, or complete the mirror"
        )
    first_bytes = client.get_object(
        Bucket=series.bucket, Key=entries[0]["Key"], Range=f"bytes=0-{_HEADER_BYTES - 1}"
    )["Body"].read()
    if not (container := _container(first_bytes)):
        return _Contents(problem="its DICOM header does not say which slide it is")
    return _Contents(container, tuple(_remote_file(client, series, entry) for entry in entries))


def _container(first_bytes: bytes) -> str:
    stream = io.BytesIO(first_bytes)
    try:
        header = read_partial(stream, lambda tag, _vr, _length: tag > _CONTAINER)
    except (InvalidDicomError, BytesLengthException, EOFError, OSError, struct.error):
        return ""
    # With nothing after it, "DX1" might be the start of "DX10".
    return str(header.get("ContainerIdentifier") or "") if stream.read(1) else ""


def _remote_file(client: Any, series: Series, entry: Mapping[str, Any]) -> RemoteFile:
    address = {"Bucket": series.bucket, "Key": entry["Key"]}
    return RemoteFile(
        # Unsigned, this is the object's plain URL, which downloads and resumes like any other.
        url=client.generate_presigned_url("get_object", address),
        name=entry["Key"].removeprefix(f"{series.folder}/"),
        size=entry["Size"],
        checksum=_checksum(client, address, entry["ETag"].strip('"'), entry["Size"]),
    )


def _checksum(client: Any, address: Mapping[str, str], etag: str, size: int) -> Checksum | None:
    if not (match := re.fullmatch(r"[0-9a-f]{32}(?:-(\d+))?", etag)):
        return None
    if match[1] is None:
        return Checksum("md5", etag)
    part_size = client.head_object(**address, PartNumber=1)["ContentLength"]
    parts_are_even = math.ceil(size / part_size) == int(match[1])
    return Checksum("md5", etag, part_size) if parts_are_even else None
