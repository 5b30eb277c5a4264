"""Tables of predictions: a row per slide or patient, a class per task, and its probabilities."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd

from slidegate.evaluation.metrics import Floats, Scored
from slidegate.study.base import Section
from slidegate.study.schema import stratum_column
from slidegate.study.scheme import Scheme

BY_RULE = "_by_rule"


class Decider(Section):
    """Turns probabilities into classes."""

    scheme: Scheme
    thresholds: dict[str, list[float]]
    """Each predicted task's class thresholds. The class with the highest ratio of probability to
    threshold is chosen."""

    @property
    def outputs(self) -> dict[str, str]:
        """Each predicted column, and the task that it answers."""
        derivable = [
            name
            for name, task in self.scheme.learnt.items()
            if task.rules and set(task.inputs) <= self.thresholds.keys()
        ]
        return {name: name for name in self.thresholds} | {n + BY_RULE: n for n in derivable}

    @property
    def headers(self) -> list[str]:
        """Of each predicted task's class, and of its probabilities."""
        return [header for task in self.thresholds for header in (task, *self.columns(task))]

    def columns(self, output: str) -> list[str]:
        """Return the headers of an output's probabilities, one for each class."""
        return [f"{output}_{name}" for name in self.scheme.tasks[self.outputs[output]].classes]

    def table(self, probabilities: dict[str, Floats], index: pd.Index) -> pd.DataFrame:
        """Return the predicted classes, then the probabilities."""
        # Averaging equal values leaves rounding noise, which would break ties at random.
        probabilities = {name: values.round(12) for name, values in probabilities.items()}
        classes = {}
        for name, thresholds in self.thresholds.items():
            chosen = (probabilities[name] / thresholds).argmax(axis=1)
            classes[name] = np.array(self.scheme.tasks[name].classes)[chosen]
        for output, name in self.outputs.items():
            if output != name:
                task = self.scheme.tasks[name]
                cases = zip(*(classes[n] for n in task.inputs), strict=True)
                classes[output] = [
                    task.derive(dict(zip(task.inputs, c, strict=True))) for c in cases
                ]
                probabilities[output] = self._by_rule(name, probabilities)
        numbers = {
            column: values
            for output in self.outputs
            for column, values in zip(self.columns(output), probabilities[output].T, strict=True)
        }
        return pd.DataFrame(classes | numbers, index=index)

    def averaged(self, table: pd.DataFrame, by: pd.Series | pd.Index) -> pd.DataFrame:
        """Decide again on the mean probabilities of each group: a patient's slides, say."""
        columns = [column for name in self.thresholds for column in self.columns(name)]
        means = table[columns].astype(float).groupby(by).mean(skipna=False)
        return self.table(
            {n: means[self.columns(n)].to_numpy() for n in self.thresholds}, means.index
        )

    def scored(self, table: pd.DataFrame, output: str, within: str | None = None) -> Scored:
        """Take the rows whose truth, under `true_<task>`, is known."""
        task = self.outputs[output]
        numbers = {name: n for n, name in enumerate(self.scheme.tasks[task].classes)}
        known = table[table[truth_column(task)] != ""]
        return Scored(
            known[truth_column(task)].map(numbers).to_numpy(dtype=np.int64),
            known[self.columns(output)].to_numpy(dtype=np.float64),
            known[output].map(numbers).fillna(-1).to_numpy(dtype=np.int64),
            None if within is None else known[stratum_column(within)].to_numpy(dtype=str),
        )

    def _by_rule(self, name: str, probabilities: dict[str, Floats]) -> Floats:
        """The chance of each class under the rules, taking the inputs as independent."""
        task = self.scheme.tasks[name]
        result = np.zeros((len(probabilities[task.inputs[0]]), len(task.classes)))
        for case in product(*(enumerate(self.scheme.tasks[n].classes) for n in task.inputs)):
            chosen = dict(zip(task.inputs, case, strict=True))
            if outcome := task.derive({n: class_name for n, (_, class_name) in chosen.items()}):
                chances = [probabilities[n][:, number] for n, (number, _) in chosen.items()]
                result[:, task.classes.index(outcome)] += np.prod(chances, axis=0)
        return result


def mean_decider(deciders: Sequence[Decider]) -> Decider:
    """Return the decider of an ensemble, whose thresholds are the means of its members'."""
    first = deciders[0]
    means = {
        n: np.mean([d.thresholds[n] for d in deciders], axis=0).tolist() for n in first.thresholds
    }
    return Decider(scheme=first.scheme, thresholds=means)


def per_patient(slides: pd.DataFrame, decider: Decider) -> pd.DataFrame:
    """Merge scored slides. Where they differ, a stratum becomes "mixed" and a truth unknown."""
    patients = slides["patient_id"]
    facts = slides.filter(regex="^(true_|stratum_)")
    grouped = facts.where(facts != "").groupby(patients)
    differ = grouped.nunique() > 1
    merged = grouped.first().mask(differ).fillna("")
    strata = merged.filter(regex="^stratum_").columns
    merged[strata] = merged[strata].mask(differ[strata], "mixed")
    return merged.join(decider.averaged(slides, patients)).reset_index()


def truth_column(task: str) -> str:
    return f"true_{task}"
