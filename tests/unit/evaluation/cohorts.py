"""Tables of scored slides."""

import numpy as np
import pandas as pd

from slidegate.evaluation.predictions import Decider
from slidegate.study.scheme import Scheme

GLIOMA = Scheme.model_validate("who2021-glioma")
IDH = Decider(scheme=GLIOMA, thresholds={"idh": [0.5, 0.5]})


def scored_slides(truth, scores, **columns):
    """A patient per slide, unless `patient_id` says otherwise. A truth of -1 is unknown."""
    names = [f"p{number:04}" for number in range(len(truth))]
    facts = {"cohort": "external", "slide_id": names, "patient_id": names, "status": "ok"}
    facts["true_idh"] = np.array(["wildtype", "mutant", ""])[np.array(truth, dtype=int)]
    slides, scores = pd.DataFrame(facts | columns), np.array(scores, dtype=float)
    return slides.join(IDH.table({"idh": np.stack([1 - scores, scores], axis=1)}, slides.index))


def perfect(wildtype, mutant, **columns):
    truth = np.repeat([0, 1], [wildtype, mutant])
    return scored_slides(truth, 0.1 + 0.8 * truth, **columns)
