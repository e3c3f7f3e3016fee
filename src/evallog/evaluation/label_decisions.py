"""Settles a multi-label model's thresholds: a two-class decision for each label, joined in one."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from evallog.basics import progress
from evallog.basics.label_notes import labels_text, merged_notes, said_once
from evallog.basics.messages import option
from evallog.basics.terms import Terms
from evallog.datasets.joins import shared_places
from evallog.datasets.labels import LabelPredictions
from evallog.datasets.predictions import Predictions
from evallog.entries.events import (
    DataSet,
    Decision,
    Fold,
    LabelDecision,
    Measurement,
    PlanVersion,
    RunRecord,
)
from evallog.errors import InputError
from evallog.evaluation.deciding import decision_at
from evallog.evaluation.label_thresholds import LabelThreshold, PooledThresholds, can_choose
from evallog.evaluation.optimum import ENOUGH_TO_CHOOSE
from evallog.evaluation.requests import RunInfo, required_source
from evallog.evaluation.threshold_rules import (
    BorrowedThreshold,
    ChosenThreshold,
    CrossFittedThreshold,
    DeclaredThreshold,
    OperatingPoint,
    Splits,
    operating_point,
    rule_for,
)
from evallog.metrics.measure import joined, rows_by_value


@dataclass(frozen=True, eq=False)
class LabelSplits:
    """A multi-label model's predictions on validation rows, on test rows, or on both."""

    validation: LabelPredictions | None = None
    test: LabelPredictions | None = None
    # Whether both splits were read from one and the same file or object.
    same_source: bool = False

    @property
    def measured(self) -> LabelPredictions:
        """Return the split that a run's metrics are measured on: test, or else validation."""
        rows = self.test or self.validation
        assert rows is not None
        return rows

    def part(self, label: str) -> Splits:
        """Return one label's two-class splits, each of the rows on which it was assessed."""
        validation, test = (
            rows.part(label) if rows else None for rows in (self.validation, self.test)
        )
        return Splits(validation, test, self.same_source, self._ids_apart)

    @cached_property
    def _ids_apart(self) -> bool:
        """Return whether both splits have ids and share none, which then holds for every label."""
        validation, test = (
            rows.shared.ids if rows else None for rows in (self.validation, self.test)
        )
        if validation is None or test is None:
            return False
        in_validation, _ = shared_places(validation, test)
        return not len(in_validation)


def decide_labels(
    info: RunInfo,
    plan: PlanVersion,
    splits: LabelSplits,
    validation_set: DataSet | None,
    borrowed: BorrowedThreshold | None = None,
) -> tuple[Decision, list[str]]:
    """Settle each label's threshold under a plan, and return the decision with notes for the user.

    The arguments are those of `deciding.decide`. The test rows may be missing or unlabelled.
    """
    progress.report("Choosing the thresholds")
    labels, lower = splits.measured.labels, splits.measured.shared.lower_is_positive
    if borrowed:
        _check_source_labels(borrowed.run, plan.terms)
    _check_labels(splits, plan.terms)
    pooled = PooledThresholds(splits.validation) if splits.validation else None
    parts, notes = {}, {}
    for label in labels:
        own_splits, terms = splits.part(label), plan.terms.of_label(label)
        if borrowed:
            source = borrowed.run.parts[label]
            point = _applied(own_splits, borrowed._replace(run=source), terms)
            shared = source.shared_threshold
        else:
            point, shared = _chosen_or_stated(info, own_splits, pooled, terms)
        decision = decision_at(info, plan, point, lower_is_positive=lower)
        parts[label], notes[label] = replace(decision, shared_threshold=shared), point.notes
    whole = join_decisions(parts, validation_set, splits.validation)
    return whole, [*_shared_threshold_notes(whole), *merged_notes(notes)]


def _check_source_labels(source: RunRecord, terms: Terms) -> None:
    """Raise an error if the plan names a label for which a run has no threshold to lend."""
    if missing := sorted((terms.for_label or {}).keys() - source.parts.keys()):
        raise InputError(
            f"The plan has terms for {labels_text(missing)}, for which run {source.id} has no "
            f"threshold. Give {option('validation')} with every label, to have the thresholds "
            f"chosen. Or amend the plan with {option('for_label', missing[0])} and "
            f"{option('unset')} for each of its terms."
        )


def _check_labels(splits: LabelSplits, terms: Terms) -> None:
    """Raise an error if the plan names a label that the rows lack, or no row has some label."""
    labels = splits.measured.labels
    if missing := sorted((terms.for_label or {}).keys() - set(labels)):
        raise InputError(
            f"The plan has terms for {labels_text(missing)}, and these rows have only "
            f"{labels_text(labels)}. Give what is missing, or amend the plan with "
            f"{option('for_label', missing[0])} and {option('unset')} for each of its terms."
        )
    for name, rows in (("validation", splits.validation), ("test", splits.test)):
        if rows and (empty := unassessed_labels(rows)):
            raise InputError(
                f"No {name} row says yes or no to {labels_text(empty)}: an empty cell means "
                '"not assessed". If it means "no", fill it with 0. Otherwise leave out what was '
                "never assessed."
            )


def unassessed_labels(rows: LabelPredictions) -> list[str]:
    """Return the labels to which no row that has any weight says yes or no."""
    return [label for label in rows.labels if not _is_assessed(rows, label)]


def _is_assessed(rows: LabelPredictions, label: str) -> bool:
    has_label, mass = rows.by_label[label].has_label, rows.shared.mass
    return has_label is None or bool((has_label if mass is None else mass[has_label]).any())


def _chosen_or_stated(
    info: RunInfo, splits: Splits, pooled: PooledThresholds | None, terms: Terms
) -> tuple[OperatingPoint, bool]:
    """Return one label's threshold, and whether it is the one that is best for all labels."""
    rule = rule_for(info, splits)
    if pooled is None or not isinstance(rule, ChosenThreshold | CrossFittedThreshold):
        return operating_point(splits, rule, terms), False
    assert splits.validation is not None
    too_few = not can_choose(splits.validation)
    if info.threshold is None:
        return _applied(splits, LabelThreshold(pooled), terms), too_few
    if too_few:
        rule = DeclaredThreshold(info.threshold, required_source(info.source))
    return operating_point(splits, rule, terms), False


def _applied(
    splits: Splits, rule: LabelThreshold | BorrowedThreshold, terms: Terms
) -> OperatingPoint:
    """Apply a rule to one label, without doubting scores that are the same in every row.

    A model gives such scores to a label that it never saw, and they hide no earlier decision.
    """
    if _is_constant(splits.measured) and _is_constant(splits.validation):
        return rule.apply(splits, terms)
    return operating_point(splits, rule, terms)


def _is_constant(rows: Predictions | None) -> bool:
    return rows is None or (rows.scores is not None and rows.scores.min() == rows.scores.max())


def join_decisions(
    parts: Mapping[str, Decision],
    validation_set: DataSet | None,
    validation: LabelPredictions | None,
) -> Decision:
    """Return the decision about a whole model, given its two-class decision for each label.

    The whole is verified only if every label is. The validation rows are needed only with folds.
    """
    declared = [part for part in parts.values() if part.evidence != "verified"]
    doubts = {label: part.doubt for label, part in parts.items() if part.doubt}
    by_label = {
        label: LabelDecision(*(getattr(part, name) for name in LabelDecision._fields))
        for label, part in sorted(parts.items())
    }
    return replace(
        (declared or list(parts.values()))[0],
        threshold=None,
        doubt=said_once(doubts, len(parts)) if doubts else None,
        validation=validation_set,
        choice=None,
        folds=_joined_folds(by_label, validation) if validation else None,
        by_label=by_label,
        label=None,
        shared_threshold=False,
    )


def _joined_folds(parts: Mapping[str, LabelDecision], rows: LabelPredictions) -> list[Fold] | None:
    """Return each fold's measurement over all labels, or None if the rows have no folds."""
    measured: dict[tuple[str, str], dict[str, Measurement]] = defaultdict(dict)
    for label, part in parts.items():
        for fold in part.folds or ():
            measured[fold.repeat, fold.name][label] = fold.measurement
    folds, counts = [], rows.shared.counts
    for repeat, outputs in rows.shared.repeats.items():
        assert outputs.folds
        for name, held_out in rows_by_value(outputs.folds):
            size = len(held_out) if counts is None else int(counts[held_out].sum())
            if by_label := measured.get((repeat, name)):
                folds.append(Fold(repeat, name, None, joined(by_label, size)))
    return folds or None


def _shared_threshold_notes(decision: Decision) -> list[str]:
    shared = [label for label, part in decision.parts.items() if part.shared_threshold]
    if not shared:
        return []
    return [
        f"With under {ENOUGH_TO_CHOOSE} validation positives, {labels_text(shared)} took the "
        "shared threshold, which is the best one for all labels pooled."
    ]
