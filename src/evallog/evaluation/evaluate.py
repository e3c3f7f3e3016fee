"""From rows and a threshold rule to numbers, or a refusal. It reads no file and no database."""

from dataclasses import dataclass, field, replace

import numpy as np

from evallog.basics import progress
from evallog.datasets.predictions import Predictions
from evallog.entries.events import (
    Basis,
    Dependence,
    Measurement,
    Optimum,
    Overlap,
    ScoreQuality,
    accepted_choice,
    own_scale,
    was_declined,
)
from evallog.entries.terms import DEFAULT_THRESHOLD, Split, Terms
from evallog.evaluation import refusals
from evallog.evaluation.dependence import find_dependence
from evallog.evaluation.folds import clusters_in_several_folds
from evallog.evaluation.optimum import (
    ENOUGH_TO_CHOOSE,
    find_coincidence,
    mirrors_test,
    validation_size,
)
from evallog.evaluation.overlap import OverlapCheck, describe_overlap, is_refused
from evallog.evaluation.threshold_rules import (
    FrozenThreshold,
    OperatingPoint,
    Splits,
    ThresholdRule,
    operating_point,
    validation_behind,
)
from evallog.metrics.clusters import describe_clusters
from evallog.metrics.measure import decided, measure_decided, measure_groups
from evallog.metrics.quality import score_quality
from evallog.metrics.tally import Tally
from evallog.results.shapes import Clusters

TOO_COARSE = (
    "These scores are too coarse to show whether validation and test share some rows. Give each "
    "row an id (--id-col) to have that checked."
)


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
    clusters: Clusters | None = None
    shared_clusters: int = 0
    split_clusters: int = 0
    dependence: Dependence | None = None
    lower_is_positive: bool = False
    score_quality: ScoreQuality | None = None


def evaluate(splits: Splits, rule: ThresholdRule, terms: Terms) -> Evaluation:
    rows = splits.measured
    progress.report("Choosing the threshold")
    point = operating_point(splits, rule, terms)
    if splits.test and splits.curve and point.choice and "smaller_class" in point.choice:
        size = validation_size(point.choice, splits.test)
        point = replace(point, choice={**point.choice, "smaller_class": size})
    notes = list(point.notes)
    if not rows.binary and terms.cost_fn is not None:
        notes.append("The plan's costs are for two classes, so this run has no expected cost.")
    progress.report("Checking the splits")
    validation, refusing = validation_behind(rule, splits), not isinstance(rule, FrozenThreshold)
    overlap = _overlap(validation, splits, notes)
    if refusing and overlap and is_refused(overlap):
        raise refusals.splits_overlap(describe_overlap(overlap))
    optimum = _optimum(validation, splits, point, terms)
    if refusing and optimum and optimum.refused:
        raise refusals.test_optimum() if splits.test else refusals.folds_optimum()
    progress.report("Measuring")
    repeats = decided(rows, point.threshold, point.folds)
    measurement = measure_decided(repeats, terms, None if rows.repeats else splits.curve)
    focus = 1 if rows.binary else Tally.of(measurement, len(rows.classes)).rarest
    return Evaluation(
        split="test" if splits.test else "validation",
        basis="scores" if rows.predicted is None else "class_scores" if rows.argmax else "classes",
        classes=list(rows.classes),
        point=point,
        measurement=measurement,
        groups=measure_groups(repeats, terms),
        overlap=overlap,
        optimum=optimum,
        notes=notes,
        clusters=describe_clusters(repeats[0], [each.predicted for each in repeats], focus),
        shared_clusters=_shared_clusters(validation, splits.test),
        split_clusters=clusters_in_several_folds(splits.validation) if splits.validation else 0,
        dependence=find_dependence(repeats[0], focus),
        lower_is_positive=rows.lower_is_positive,
        score_quality=score_quality(rows, splits.curve),
    )


def _shared_clusters(validation: Predictions | None, test: Predictions | None) -> int:
    if not validation or not test or validation.clusters is None or test.clusters is None:
        return 0
    return len(np.intersect1d(validation.clusters, test.clusters))


def _overlap(validation: Predictions | None, splits: Splits, notes: list[str]) -> Overlap | None:
    if validation is None or splits.test is None:
        return None
    check = OverlapCheck(validation, splits.test)
    overlap = Overlap("copy", validation.rows, 1.0) if splits.same_source else check.run()
    if check.could_miss:
        notes.append(TOO_COARSE)
    return overlap


def _optimum(
    validation: Predictions | None, splits: Splits, point: OperatingPoint, terms: Terms
) -> Optimum | None:
    rows = splits.test
    if not rows and terms.promote_on_folds and point.folds and was_declined(point.choice):
        # Out-of-fold rows stand for test here, and a stated threshold is judged on all of them.
        rows, validation = validation, None
    if not rows or not splits.curve or (rows.argmax and not point.doubt):
        return None
    chosen = accepted_choice(point.choice)
    size = chosen.get("smaller_class") if chosen else None
    found = find_coincidence(rows, splits.curve, point.threshold, terms, size)
    if found is None:
        return None
    if chosen:
        # evallog chose it, so only a validation set that was made to fit can be at fault.
        suspect = (size or ENOUGH_TO_CHOOSE) < ENOUGH_TO_CHOOSE or found.refused
        if validation is None and point.threshold is not None:
            # The lender's rows are gone, so a copy shows only in what it gave.
            suspect |= mirrors_test(chosen, rows.rows, splits.curve.at(point.threshold))
        return Optimum(found.objective, found.chance) if suspect else None
    scores = validation.scores if validation else None
    # A threshold that is a validation score has an honest way to have got its digits.
    explained = scores is not None and bool((scores == point.threshold).any())
    default = own_scale(point.threshold, rows.lower_is_positive) == DEFAULT_THRESHOLD
    refused = bool(found.refused) and not explained and not default
    return Optimum(found.objective, 1.0 if explained else found.chance, refused)
