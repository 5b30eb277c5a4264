"""What the earlier attempts on the same patients mean for the present one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import fmean

import pandas as pd

from slidegate.evaluation.attempts import Attempt, Patient, Prediction
from slidegate.evaluation.predictions import truth_column
from slidegate.study.rules import Rule
from slidegate.study.schema import stratum_column
from slidegate.study.scheme import Scheme

# Release 0.1.0 kept only this much of the key of a model that was no candidate.
_KEY_LENGTH = 7
_LEAST_AGREEMENT = 0.8


@dataclass(frozen=True, eq=False)
class StoredPredictions:
    """What a model said of today's patients at earlier attempts."""

    patients: pd.DataFrame
    """Its first prediction for each of them, by their present id."""
    of_other_files: list[str]
    """Those whose files are not known to be the ones that it read."""
    files_were_remade: bool
    """Whether most of the files that it read are known to have been replaced."""


class History:
    """The earlier attempts that bear on the present one, oldest first.

    These are all of the study's `own`, and those of `others` that share a patient with it.
    """

    def __init__(
        self, now: Attempt, own: Sequence[Attempt], others: Sequence[Attempt] = ()
    ) -> None:
        self.now, self._own = now, {attempt.id for attempt in own}
        self._pairs = {attempt.id: now.counterparts(attempt) for attempt in own}
        self._pairs |= {a.id: _surely_the_same(now.counterparts(a)) for a in others}
        related = [*own, *(attempt for attempt in others if self._pairs[attempt.id])]
        self.attempts = _with_reasons(sorted(related, key=lambda attempt: attempt.id))

    def pairs(self, attempt: Attempt) -> list[tuple[Patient, Patient]]:
        """Return those of its patients who are still there: each as they were, and as they are."""
        return self._pairs[attempt.id]

    def on(self, cohort: str) -> list[Attempt]:
        """Return the attempts on any patient who is in this cohort now."""
        return [a for a in self.attempts if any(now.cohort == cohort for _, now in self.pairs(a))]

    def models_scored(self, cohort: str) -> int:
        attempts = [*self.on(cohort), self.now]
        return len({key[:_KEY_LENGTH] for attempt in attempts for key in attempt.scored})

    def number(self, cohort: str) -> int:
        """Count the candidates on these patients since the last pass, with the present one.

        A model that has passed on them keeps the number that it had then.
        """
        earlier = self.on(cohort)
        before_its_pass = list(
            takewhile(lambda a: not (a.stands_as_a_pass and a.model == self.now.model), earlier)
        )
        passed = {attempt.model for attempt in before_its_pass if attempt.stands_as_a_pass}
        unsettled = self._since_the_last_pass(before_its_pass)
        # Comparing a model again that has passed is no new try.
        tried = {a.model for a in unsettled if a.verdict or a.model not in passed}
        for attempt in unsettled:
            # An ablation that is made the candidate afterwards was picked from all of its sweep.
            if attempt.model != self.now.model and self.now.model in attempt.scored:
                tried |= set(attempt.scored)
        return len(tried | {self.now.model})

    def worth_showing(self, but_for: str) -> list[Attempt]:
        """Return every verdict, and each comparison of a model that was never judged."""
        judged = {self.now.model, *(attempt.model for attempt in self.attempts if attempt.verdict)}
        return [
            a for a in self.attempts if a.id != but_for and (a.verdict or a.model not in judged)
        ]

    def predictions(self, model: str | None) -> StoredPredictions:
        first: dict[str, tuple[Patient, Patient, Prediction]] = {}
        for attempt in self.attempts:
            stored = attempt.predictions_by(model)
            pairs = [(old, new) for old, new in self.pairs(attempt) if old.id in stored]
            for old, new in _surely_the_same(pairs):
                first.setdefault(new.id, (old, new, stored[old.id]))
        changed = {n: set(old.files) != set(new.files) for n, (old, new, _) in first.items()}
        replaced = [
            set(old.files).isdisjoint(new.files) for old, new, _ in first.values() if old.files
        ]
        return StoredPredictions(
            pd.DataFrame([prediction for _, _, prediction in first.values()], index=list(first)),
            [name for name in first if changed[name]],
            sum(replaced) > len(replaced) / 2,
        )

    def holds(self, scheme: Scheme, *, has_rival: bool) -> list[str]:
        """Say what was made easier after an attempt that did not pass.

        `has_rival` says whether there is a champion that the candidate has to match.
        """
        same_model = [attempt for attempt in self.attempts if attempt.model == self.now.model]
        unsettled = self._since_the_last_pass(same_model)
        if not any(attempt.stands_as_a_pass for attempt in same_model):
            unsettled += self._since_the_last_pass(self.attempts)
        since: dict[str, Attempt] = {}
        for attempt in sorted(unsettled, key=lambda attempt: (attempt.verdict is None, attempt.id)):
            changes = list(self._eased_since(attempt, scheme))
            if attempt.model == self.now.model and attempt.lost_to_champion and not has_rival:
                changes.append("the champion that this model did not match was set aside")
            for change in changes:
                since.setdefault(change, attempt)
        return [
            f"After the attempt of {a.day} ({a.outcome}), {change}." for change, a in since.items()
        ]

    def _since_the_last_pass(self, attempts: Sequence[Attempt]) -> list[Attempt]:
        """Passing again is no news, and a colleague's pass does not wipe this study's slate."""
        unsettled: list[Attempt] = []
        passed = set()
        for attempt in attempts:
            if not attempt.stands_as_a_pass:
                unsettled.append(attempt)
            elif attempt.model in passed:
                unsettled = [other for other in unsettled if other.model != attempt.model]
            elif attempt.id in self._own:
                unsettled = []
            else:
                unsettled = [a for a in unsettled if a.id in self._own or a.study != attempt.study]
            passed |= {attempt.model} if attempt.stands_as_a_pass else set()
        return unsettled

    def _eased_since(self, then: Attempt, scheme: Scheme) -> Iterator[str]:
        now, successors = self.now, []
        is_ours = then.id in self._own
        if then.rules and now.max_failed_share > then.max_failed_share:
            yield f"the share of slides that may fail was raised from {then.max_failed_share:g}"
        for cohort, size in Counter(patient.cohort for patient in then.patients).items():
            pairs = [(old, new) for old, new in self.pairs(then) if old.cohort == cohort]
            if not pairs and not is_ours:
                continue
            homes = Counter(new.cohort for _, new in pairs)
            successor = max(homes, key=homes.__getitem__, default=None)
            old_rules = [rule for rule in then.rules if rule.cohort == cohort]
            new_rules = [rule for rule in now.rules if rule.cohort == successor]
            for rule in old_rules:
                if not any(
                    new.is_as_strict_as(rule, scheme.tasks[new.task].classes) for new in new_rules
                ):
                    yield f"the rule '{rule}' (margin {rule.margin:g}) was loosened or removed"
            if old_rules and successor and successor in successors:
                yield f"cohorts that were judged apart were merged into '{successor}'"
            successors += [successor] * bool(old_rules)
            if rules := old_rules + new_rules:
                kept = [(old, new) for old, new in pairs if new.cohort == successor]
                gone = {"were dropped": size - len(pairs)}
                gone["were moved to another external cohort"] = len(pairs) - len(kept)
                for what, count in (gone | _changes(kept, rules)).items():
                    if count:
                        yield f"{count} of the {size} patients of '{cohort}' {what}"


def _with_reasons(attempts: Sequence[Attempt]) -> list[Attempt]:
    """A reason is recorded later, as a copy of the attempt. It counts from the verdict."""
    reasons = [attempt for attempt in attempts if attempt.accepted]

    def reason_for(attempt: Attempt) -> str:
        same = (r for r in reasons if (r.model, r.verdict) == (attempt.model, attempt.verdict))
        return next((reason.accepted for reason in same), "")

    return [a.model_copy(update={"accepted": reason_for(a)}) for a in attempts if not a.accepted]


def _surely_the_same(pairs: Sequence[tuple[Patient, Patient]]) -> list[tuple[Patient, Patient]]:
    """Two hospitals may both number their patients from 1. Then their labels give them away."""
    kept, by_id_alone = [], defaultdict(list)
    for old, new in pairs:
        if set(old.files).isdisjoint(new.files):
            by_id_alone[old.cohort].append((old, new))
        else:
            kept.append((old, new))
    for cohort in by_id_alone.values():
        kept += cohort if _agreement(cohort) >= _LEAST_AGREEMENT else []
    return kept


def _agreement(pairs: Sequence[tuple[Patient, Patient]]) -> float:
    """The mean over classes, since strangers too agree on a class that nearly everyone has."""
    by_class = defaultdict(list)
    for old, new in pairs:
        for header in old.labels.keys() & new.labels.keys():
            if header.startswith(truth_column("")):
                by_class[header, old.labels[header]].append(
                    old.labels[header] == new.labels[header]
                )
    return fmean(map(fmean, by_class.values())) if by_class else 0


def _changes(kept: Sequence[tuple[Patient, Patient]], rules: Sequence[Rule]) -> dict[str, int]:
    """A label that was unknown may become known: that adds evidence, as a new patient does."""
    headers = {truth_column(rule.task) for rule in rules}
    headers |= {stratum_column(rule.within) for rule in rules if rule.within}
    swapped = sum(
        new.scored >= old.scored and not set(old.files) <= set(new.files) for old, new in kept
    )
    return {
        "lost slides, or their features": sum(new.scored < old.scored for old, new in kept),
        # If most files are new, the whole cohort was scanned or embedded again.
        "were given other slides": swapped * (swapped <= len(kept) / 2),
        "were given other outlines": sum(
            old.outlines != new.outlines for old, new in kept if old.files == new.files
        ),
        "were relabelled or masked": sum(
            any(new.labels.get(h) != old.labels[h] for h in headers & old.labels.keys())
            for old, new in kept
        ),
    }
