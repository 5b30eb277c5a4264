import hashlib
import io
import json
from collections import Counter
from dataclasses import replace

import boto3
import pytest
from boto3.s3.transfer import TransferConfig
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage, generate_uid

from slidegate.cohorts.tables import read_table
from slidegate.downloads import idc
from slidegate.downloads.plan import DownloadPlan
from slidegate.downloads.planning import plan_downloads
from slidegate.errors import SlidegateError
from slidegate.study.sources import IdcSource
from tests.support.minio import running_minio
from tests.support.shared import SHARED, needs_shared

BUCKET, PART = "idc-open-data", 5 << 20
# What the headers in our bucket say, for the series that the real index offers for each id.
CONTAINERS = {
    "TCGA-02-0001-01Z-00-DX1": ["TCGA-02-0001-01Z-00-DX1"],
    "TCGA-06-0137-01B-01-BS1": ["TCGA-06-0137-01A-01-BS1", "TCGA-06-0137-01B-01-BS1"],
    "C3L-00674-21": ["C3L-00674-21", "C3L-00674-22"],
    "C3L-00677-21": ["C3L-00677-21", "C3L-00677-21"],
    "C3L-00104-21": [""],
    "C3L-00365-21": [],
    "TCGA-02-0001-02Z-00-DX1": [],
    "X-1": [],
}
SLIDES = {slide: "-".join(slide.split("-")[: 3 if "TCGA" in slide else 2]) for slide in CONTAINERS}


def dicom(container, pixel_bytes):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = VLWholeSlideMicroscopyImageStorage, generate_uid()
    dataset.ContainerIdentifier = container
    dataset.add_new("PixelData", "OB", bytes(pixel_bytes))
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    output = io.BytesIO()
    dataset.save_as(output, enforce_file_format=True)
    return output.getvalue()


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """A public bucket laid out as the index says, the files of each slide, and their plan."""
    with (
        running_minio(tmp_path_factory.mktemp("minio")) as settings,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in settings.items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket=BUCKET)
        anyone_reads = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"],
        }
        policy = {"Version": "2012-10-17", "Statement": [anyone_reads]}
        client.put_bucket_policy(Bucket=BUCKET, Policy=json.dumps(policy))

        files, in_parts = {}, TransferConfig(multipart_threshold=PART, multipart_chunksize=PART)
        for slide, candidates in idc.candidate_series(SLIDES).items():
            for series, container in zip(candidates, CONTAINERS[slide], strict=False):
                for number in range(series.file_count):
                    body = dicom(container, PART if not files else 100)
                    files[f"{container}/{number}.dcm"] = body
                    key = f"{series.folder}/{number}.dcm"
                    client.upload_fileobj(io.BytesIO(body), BUCKET, key, Config=in_parts)

        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong, as the bucket is read anonymously")
        source = IdcSource(endpoint=settings["AWS_ENDPOINT_URL"])
        yield files, plan_downloads(source, SLIDES, tmp_path_factory.getbasetemp())


def test_headers_decide_what_the_index_cannot(mirror, folder):
    files, plan = mirror
    assert [slide.name for slide in plan.slides] == list(SLIDES)[:3]
    outcomes = folder.fetch(plan)

    expected = {
        name: body for name, body in files.items() if name.split("/")[0] in list(SLIDES)[:3]
    }
    assert folder.visible() == expected
    assert sum(slide.size for slide in plan.slides) == sum(map(len, expected.values()))
    assert {path: md5 for each in outcomes for path, md5 in each.md5_by_file.items()} == {
        folder.path / name: hashlib.md5(body).hexdigest() for name, body in expected.items()
    }


@pytest.mark.parametrize(
    ("slide", "cause"),
    [
        ("C3L-00677-21", "ambiguous"),
        ("C3L-00104-21", "does not say which slide"),
        ("C3L-00365-21", "the bucket has 0 files"),
        ("TCGA-02-0001-02Z-00-DX1", "not found"),  # The index alone would offer sample 01.
        ("X-1", "not found"),
    ],
)
def test_nothing_is_guessed(mirror, slide, cause):
    assert cause in mirror[1].unavailable[slide]


def test_an_object_uploaded_in_parts_is_checked_too(mirror, site, folder):
    files, plan = mirror
    slide = plan.slides[0]
    large = slide.files[0]
    assert large.checksum.part_size == PART
    site.routes["/flipped"] = files[f"{slide.name}/{large.name}"][:-1] + b"\1"
    corrupt = replace(slide, files=(replace(large, url=f"{site.url}/flipped"), *slide.files[1:]))
    assert large.checksum.value in folder.fetch(DownloadPlan([corrupt]))[0].reason
    assert folder.visible() == {}


def test_a_wrong_endpoint_is_an_error(site):
    with pytest.raises(SlidegateError, match="Cannot look slides up at"):
        idc._inspect_all({idc.Series("", BUCKET, "folder", 1)}, IdcSource(endpoint=site.url))


@pytest.mark.filterwarnings("ignore:::pydicom")
def test_a_cut_off_header_never_names_another_slide():
    whole = dicom("TCGA-AA-0001-01Z-00-DX10", 0)
    names = {idc._container(whole[:length]) for length in range(len(whole) + 1)}
    assert names == {"", "TCGA-AA-0001-01Z-00-DX10"}


@needs_shared
def test_a_real_header_names_its_slide():
    first_bytes = (SHARED / "slides/boxes_0.dcm").read_bytes()[:4000]
    assert idc._container(first_bytes) == "SLIDE_1"


@needs_shared
def test_the_index_offers_every_real_slide():
    slides = {}
    for name in ("TCGA", "CPTAC"):
        table = read_table(SHARED / f"labels/m3c2/{name}.xlsx", expect=["WSI_ID"])
        slides |= zip(table["WSI_ID"], table["Patient ID"], strict=True)
    candidates = idc.candidate_series(slides)
    assert len(candidates) == 2617 + 172
    assert all(candidates.values())
    tcga = Counter(len(found) > 1 for slide, found in candidates.items() if "TCGA" in slide)
    assert tcga == {False: 2566, True: 51}
