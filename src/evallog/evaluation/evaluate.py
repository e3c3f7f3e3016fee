"""From rows and a threshold rule to numbers, or a refusal. It reads no file and no database."""

from dataclasses import dataclass, field, replace

from evallog import progress
from evallog.datasets.predictions import Predictions
from evallog.errors import InputError
from evallog.evaluation import refusals
from evallog.evaluation.optimum import (
    ENOUGH_TO_CHOOSE,
    find_coincidence,
    mirrors_test,
    validation_size,
)
from evallog.evaluation.overlap import OverlapCheck, describe_overlap, is_refused
from evallog.evaluation.threshold_rules import (
    BorrowedThreshold,
    OperatingPoint,
    Splits,
    ThresholdRule,
    operating_point,
)
from evallog.events import Basis, Measurement, Optimum, Overlap
from evallog.metrics.measure import measure, measure_groups
from evallog.terms import DEFAULT_THRESHOLD, Split, Terms


@dataclass(frozen=True)
class Evaluation:
    split: Split
    basis: Basis
    classes: list[str]
    point: OperatingPoint
    measurement: Measurement
    groups: dict[str, dict[str, Measurement]] = field(default_factory=dict)
    overlap: Overlap | None = None
    optimum: Optimum | None = None
    notes: list[str] = field(default_factory=list)


def evaluate(splits: Splits, rule: ThresholdRule, terms: Terms) -> Evaluation:
    rows = splits.measured
    if not rows.binary and terms.metric == "expected_cost":
        raise InputError("The plan ranks by expected cost, which needs two classes.")
    progress.report("Choosing the threshold")
    point = operating_point(splits, rule, terms)
    if splits.test and splits.curve and point.choice and "smaller_class" in point.choice:
        size = validation_size(point.choice, splits.test)
        point = replace(point, choice={**point.choice, "smaller_class": size})
    notes = list(point.notes)
    if not rows.binary and terms.cost_fn is not None:
        notes.append("The plan's costs are for two classes, so this run has no expected cost.")
    progress.report("Checking the splits")
    validation = rule.validation if isinstance(rule, BorrowedThreshold) else splits.validation
    overlap = _overlap(validation, splits, notes)
    optimum = _optimum(validation, splits, point, terms)
    progress.report("Measuring")
    return Evaluation(
        split="test" if splits.test else "validation",
        basis="scores" if rows.predicted is None else "class_scores" if rows.argmax else "classes",
        classes=list(rows.classes),
        point=point,
        measurement=measure(rows, point.threshold, splits.curve),
        groups=measure_groups(rows, point.threshold),
        overlap=overlap,
        optimum=optimum,
        notes=notes,
    )


def _overlap(validation: Predictions | None, splits: Splits, notes: list[str]) -> Overlap | None:
    if validation is None or splits.test is None:
        return None
    check = OverlapCheck(validation, splits.test)
    overlap = Overlap("copy", validation.rows, 1.0) if splits.same_source else check.run()
    if overlap and is_refused(overlap):
        raise refusals.splits_overlap(describe_overlap(overlap))
    if check.blind:
        notes.append(
            "These scores are too coarse to show whether validation and test share some rows. "
            "Give each row an id (--id-col) to have that checked."
        )
    return overlap


def _optimum(
    validation: Predictions | None, splits: Splits, point: OperatingPoint, terms: Terms
) -> Optimum | None:
    if not splits.test or not splits.curve or (splits.test.argmax and not point.doubt):
        return None
    chosen = point.choice if point.choice and "declined" not in point.choice else None
    size = chosen.get("smaller_class") if chosen else None
    found = find_coincidence(splits.test, splits.curve, point.threshold, terms, size)
    if found is None:
        return None
    if chosen:
        # evallog chose it, so only a validation set that was made to fit can be at fault.
        suspect = (size or ENOUGH_TO_CHOOSE) < ENOUGH_TO_CHOOSE or found.refused
        if validation is None and point.threshold is not None:
            # The lender's rows are gone, so a copy shows only in what it gave.
            suspect |= mirrors_test(chosen, splits.test.rows, splits.curve.at(point.threshold))
        return Optimum(found.objective, found.chance) if suspect else None
    scores = validation.scores if validation else None
    # A threshold that is a validation score has an honest way to have got its digits.
    explained = scores is not None and bool((scores == point.threshold).any())
    if found.refused and not explained and point.threshold != DEFAULT_THRESHOLD:
        raise refusals.test_optimum()
    return Optimum(found.objective, 1.0 if explained else found.chance)
