"""How a variant did, in a form that is cheap to import and to print."""

from slidegate.study.base import Section

SIGNIFICANCE = 0.05
FOLD_METRICS = ["accuracy", "auroc", "f1"]


class Estimate(Section):
    """A value and its 95% interval. None stands for undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "undefined"
        known = self.low is not None and self.high is not None
        return f"{self.value:z.3f}" + (f" ({self.low:z.2f} to {self.high:z.2f})" if known else "")


class Spread(Section):
    """A metric over the folds. Undefined if it is in any of them."""

    mean: float | None = None
    deviation: float | None = None

    def __str__(self) -> str:
        return "undefined" if self.mean is None else f"{self.mean:.3f} ± {self.deviation:.3f}"


class Standing(Section):
    """One variant on one cohort."""

    variant: str
    auroc: dict[str, Estimate]
    mean_auroc: Estimate
    difference: Estimate | None
    """The variant's mean AUROC minus the full model's, over the tasks that both predict."""
    p_value: float | None
    """The p-value of that difference, Holm-corrected over the cohort's variants."""
    over_folds: dict[str, dict[str, Spread]] = {}
    """The spread of each task's metrics, if the patients were held out fold by fold."""

    @property
    def conclusion(self) -> str:
        if self.difference is None:
            return "reference"
        if self.p_value is None or self.difference.value is None:
            return "cannot be compared"
        if self.p_value >= SIGNIFICANCE:
            return "within noise"
        return "better" if self.difference.value > 0 else "worse"
