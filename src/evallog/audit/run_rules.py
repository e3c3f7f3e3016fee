"""Audit rules about what the numbers of a single run say, and what they hide."""

import math
from collections.abc import Iterator

import numpy as np

from evallog.audit.context import Found
from evallog.audit.sampling_rules import unclear_sampling, unsupported_recall_floor
from evallog.basics.tails import normal_chance
from evallog.basics.terms import Metric, Terms
from evallog.basics.values import defined
from evallog.basics.wording import amount, listed, metric_name, percent, quoted, rate
from evallog.comparison.deployment import run_cells
from evallog.comparison.groups import collapses
from evallog.entries.events import RunRecord
from evallog.metrics.cells import holds
from evallog.metrics.draws import plain_counts
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.tally import Tally, effective_support

RIVAL_METRICS: tuple[Metric, ...] = ("fbeta", "balanced_accuracy", "mcc", "average_precision")
# These limits are judgements, which docs/reference/audit.md states with each rule.
_ENOUGH_POSITIVES = 30
# Accuracy looks good from here on, and a recall is failing below these, for β >= 1 and β < 1.
_GOOD_ACCURACY, _FAILING_RECALL, _FAILING_RECALL_LOW_BETA = 0.8, 0.5, 0.25
# Metrics conflict if one shows less skill than this, and another so much more.
_POOR_SKILL, _SKILL_GAP = 0.3, 0.5
# Two prevalences differ if they are so many standard errors and such a ratio of odds apart.
_PREVALENCE_ERRORS, _ODDS_RATIO = 3, 1.5
# Precision has moved if it changes by this amount, or by this share of its value.
_PRECISION_CHANGE, _PRECISION_SHARE = 0.05, 0.25
# A finding lists at most so many groups.
_MOST_GROUPS = 3
# A 95% interval of a rate in n rows reaches no further than this over √n from the rate.
_WIDEST_REACH = 1.5
_CLASS_RATES = ("min_recall", "min_specificity")
_FLOOR_NAMES = {
    "min_recall": "Recall",
    "min_precision": "Precision",
    "min_specificity": "Specificity",
    "max_alerts_per_day": "Alerts a day",
}


def _positives(run: RunRecord) -> float:
    return effective_support(run.measurement, len(run.classes), run.focus)


def _far_from_floor(run: RunRecord, floor: str, margin: float) -> bool:
    """Return whether a rate is so far from the plan's limit that its interval cannot reach the
    limit.

    The rate's confidence interval, which is slow to simulate, then need not be computed.
    """
    counts = plain_counts(run.measurement, len(run.classes))
    if counts is None or floor not in _CLASS_RATES:
        return False
    rows = counts.support if floor == "min_recall" else counts.tn + counts.fp
    return bool(margin * math.sqrt(rows) > _WIDEST_REACH)


# The advice where a floor on precision, specificity or alerts is in doubt.
_FEWER_FALSE_ALARMS = "Choose the threshold on more or newer validation rows, or improve the model."


def floor_missed(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report the floors that a run misses, or meets with an interval that crosses the floor."""
    uncertainty = Uncertainty(run.measurement, len(run.classes))
    missed, crossed = [], []
    # Leaving room for recall lowers the threshold, which makes every other floor harder to meet.
    other_floor_in_doubt = False
    for floor, bound in terms.floors.items():
        if run.label is not None and not uncertainty.point.can_judge(floor):
            crossed.append(f"Without positives, nothing shows {_FLOOR_NAMES[floor].lower()}.")
            continue
        value = uncertainty.point.floor_value(floor, terms, run.focus)
        met = holds(floor, bound, value)
        if met and run.split == "validation" and not run.cross_validated:
            # Its threshold was set right at the floor, so its interval always crosses it.
            continue
        if met and _far_from_floor(run, floor, abs(value - bound)):
            continue
        shown = amount if floor.startswith("max") else rate
        name = (
            "The lowest recall" if floor == "min_recall" and not run.binary else _FLOOR_NAMES[floor]
        )
        if floor == "max_alerts_per_day" and terms.by_incident:
            name = "Alarms a day"
        where = " in deployment" if terms.deploy_prevalence and floor not in _CLASS_RATES else ""
        statement = f"{name}{where} is {shown(defined(value))} against the plan's {bound:,g}"
        if not met:
            missed.append(f"{statement}.")
        elif (ends := uncertainty.floor(floor, terms, run.focus)) and not all(
            holds(floor, bound, end) for end in ends
        ):
            crossed.append(
                f"{statement}: met, but its interval is {shown(ends[0])} to {shown(ends[1])}."
            )
        else:
            continue
        if floor != "min_recall":
            other_floor_in_doubt = True
    if too_thin := unsupported_recall_floor(run, terms):
        missed.append(too_thin)
    if assumed := unclear_sampling(run, terms):
        crossed.append(assumed)
    if missed or crossed:
        advice = _FEWER_FALSE_ALARMS if other_floor_in_doubt else None
        if missed == [too_thin]:
            advice = "Label more of those rows. A better model would not narrow the interval."
        yield Found("warning" if missed else "info", " ".join(missed or crossed), advice)


def accuracy_illusion(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a high accuracy that hides a class with poor recall."""
    accuracy = run.metrics["accuracy"]
    if accuracy is None or accuracy < _GOOD_ACCURACY:
        return
    if (
        run.binary
        and min(run.metrics["recall"] or 0, run.metrics["specificity"] or 0) >= _FAILING_RECALL
    ):
        return
    tally = Tally.of(run.measurement, len(run.classes))
    worst = int(np.nanargmin(tally.recalls))
    recall = float(tally.recalls[worst])
    # A plan may trade recall away on purpose, by its floor or by a β under 1.
    failing = _FAILING_RECALL
    if run.binary and worst == 1:
        if terms.beta < 1:
            failing = _FAILING_RECALL_LOW_BETA
        failing = min(terms.floors.get("min_recall", 1), failing)
    if recall < failing:
        yield Found(
            "warning",
            f"Accuracy is {rate(accuracy)}, yet the class {quoted(run.classes[worst])} "
            f"({amount(float(tally.support[worst]))} rows) has a recall of {rate(recall)}.",
        )


def metric_conflict(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a run that is poor on one metric and good on another, each scaled to make chance 0."""
    given = {name: value for name in RIVAL_METRICS if (value := run.metrics[name]) is not None}
    skill = dict(given)
    if "balanced_accuracy" in skill:
        chance = 1 / len({cell.true for cell in run.measurement.cells})
        skill["balanced_accuracy"] = (skill["balanced_accuracy"] - chance) / (1 - chance)
    worst, best = max(min(skill.values()), 0), max(skill.values())
    if worst < _POOR_SKILL and best - worst >= _SKILL_GAP:
        details = listed(
            f"{metric_name(name, run.beta)} {rate(value)}" for name, value in given.items()
        )
        yield Found("warning", f"These metrics disagree on how good this run is: {details}.")


def group_collapse(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report the groups in which a run's precision or recall is far worse than elsewhere."""
    details, found = [], collapses(run)
    for collapse in found:
        label = "" if collapse["label"] is None else f" of {quoted(collapse['label'])}"
        cases = "positives" if collapse["metric"] == "recall" else "alerts"
        details.append(
            f"{collapse['metric']}{label} is {rate(collapse['rate'])} where {collapse['column']} "
            f"is {quoted(collapse['value'])} ({amount(collapse['cases'])} {cases}), against "
            f"{rate(collapse['elsewhere'])} elsewhere"
        )
    if details:
        more = f"; and {len(details) - _MOST_GROUPS} more" if len(details) > _MOST_GROUPS else ""
        named = {collapse["label"] for collapse in found}
        labels = tuple(label for label in run.parts if label in named)
        yield Found("warning", f"The {'; '.join(details[:_MOST_GROUPS])}{more}.", labels=labels)


def prevalence_mismatch(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a precision that would differ at validation's or deployment's share of positives."""
    measured = run.totals.prevalence
    others, luck_of = {"deployment": terms.deploy_prevalence}, {"deployment": 0.0}
    if run.test and run.validation and (other := run.validation.prevalence) and other < 1:
        # The two shares must differ by more than their positives' own noise.
        on_validation = (
            run.choice.get("smaller_class", run.choice["support"])
            if run.choice
            else _positives(run)
        )
        if run.choice and run.shared_threshold:
            # The size behind a shared threshold is that of all labels pooled.
            on_validation = run.choice["support"]
        errors = math.log(other / measured) / math.sqrt(1 / on_validation + 1 / _positives(run))
        if abs(errors) > _PREVALENCE_ERRORS:
            others["validation"] = other
            luck_of["validation"] = normal_chance(errors) / normal_chance(_PREVALENCE_ERRORS)
    details, luck = [], 1.0
    for place, prevalence in others.items():
        if prevalence is None or not run.binary:
            continue
        cells = run_cells(run)
        here, there = cells.precision, cells.at(prevalence).precision
        odds = prevalence / (1 - prevalence) / (measured / (1 - measured))
        notable = min(_PRECISION_CHANGE, _PRECISION_SHARE * here)
        if not 1 / _ODDS_RATIO < odds < _ODDS_RATIO and abs(there - here) >= notable > 0:
            details.append(f"at {place}'s {percent(prevalence)} it would be {rate(float(there))}")
            luck = min(luck, luck_of[place])
    if details:
        yield Found(
            "warning",
            f"Precision is {rate(run.metrics['precision'])} at this split's prevalence of "
            f"{percent(measured)}; {listed(details)}.",
            luck=luck,
        )


def low_support(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a run with too few positives for its recall to be trusted."""
    positives, support = _positives(run), run.totals.support
    if not support:
        yield Found("info", "No row is positive, so the macro averages leave this label out.")
    elif positives < _ENOUGH_POSITIVES - 1e-9:
        weighted = (
            ""
            if math.isclose(positives, support)
            else f", worth {amount(positives)} unweighted rows"
        )
        name = "label" if run.label else f"class {quoted(run.classes[run.focus])}"
        yield Found(
            "warning",
            f"The {name} has a support of "
            f"{amount(support)}{weighted}; "
            f"under {_ENOUGH_POSITIVES}, one row moves its recall by "
            f"{percent(min(1 / positives, 1))}.",
        )
