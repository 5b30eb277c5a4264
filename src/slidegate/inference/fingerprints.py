"""The patients and slides that a model was trained or tuned on, as salted hashes."""

from typing import Self

import pandas as pd

from slidegate.cohorts.barcodes import PUBLIC_PATIENT
from slidegate.cohorts.ids import person_keys
from slidegate.runtime.files import key_of
from slidegate.study.base import Section


class Fingerprints(Section):
    """Hashes of patients and slides. `slides` always has `patient_id` and `slide_checksum`."""

    salt: str
    hashes: list[str]
    withheld: int = 0
    """How many patients' ids are left out, because they are private."""

    @classmethod
    def of(cls, salt: str, slides: pd.DataFrame) -> Self:
        """Hash every patient and slide. A guessed id can be tested, so these stay in the lab."""
        return cls(salt=salt, hashes=sorted(set(_hashed(salt, slides).to_numpy().ravel())))

    @classmethod
    def shareable(cls, salt: str, slides: pd.DataFrame) -> Self:
        """Hash only what may travel with a model: file checksums, and ids that are public."""
        hashed = _hashed(salt, slides)
        public = slides["patient_id"].str.fullmatch(PUBLIC_PATIENT, case=False).to_numpy(bool)
        return cls(
            salt=salt,
            hashes=sorted({*hashed["slide_checksum"], *hashed["patient"][public]}),
            withheld=hashed["patient"][~public].nunique(),
        )

    def covers(self, slides: pd.DataFrame) -> pd.Series:
        """For each slide: whether its patient's id, or any slide of that patient, is among them."""
        known = _hashed(self.salt, slides).isin(set(self.hashes)).any(axis=1)
        return known.groupby(slides["patient_id"]).transform("any").astype(bool)

    def were_remade(self, slides: pd.DataFrame) -> bool:
        """Whether most of the patients that it knows by id now have only files that it does not."""
        slides = slides[slides["slide_checksum"] != ""]
        known = (
            _hashed(self.salt, slides).isin(set(self.hashes)).groupby(slides["patient_id"]).any()
        )
        return bool(known.loc[known["patient"], "slide_checksum"].mean() < 0.5)


def _hashed(salt: str, slides: pd.DataFrame) -> pd.DataFrame:
    names = slides[["slide_checksum"]].assign(patient=person_keys(slides["patient_id"]))
    return names.map(lambda name: key_of(salt, name))
