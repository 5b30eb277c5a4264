import pandas as pd

from slidegate.inference.fingerprints import Fingerprints

IDS = ["MRN-0042", "TCGA-06-0001", "c3l-00001", "TCGA-06-0001 of Ward 3"]


def slides(checksums):
    return pd.DataFrame({"patient_id": IDS, "slide_checksum": list(checksums)})


def test_a_guessed_private_id_cannot_be_tested_against_what_a_model_carries():
    carried = Fingerprints.shareable("salt", slides("abcd"))
    assert list(carried.covers(slides("wxyz"))) == [False, True, True, False]
    assert carried.covers(slides("abcd")).all()
    assert carried.withheld == 2
    assert Fingerprints.of("salt", slides("abcd")).covers(slides("wxyz")).all()
