"""Rules about what one run's numbers say, and what they hide."""

import math
from collections.abc import Iterator

import numpy as np

from evallog.audit.context import AuditContext, Found
from evallog.audit.sampling_rules import unsupported_recall_floor
from evallog.basics.values import defined
from evallog.basics.wording import amount, listed, metric_name, percent, quoted, rate
from evallog.comparison.deployment import compare_observation, run_cells
from evallog.comparison.groups import collapses
from evallog.entries.events import ObservedCounts, RunRecord
from evallog.entries.terms import Metric, Terms
from evallog.metrics.cells import holds
from evallog.metrics.draws import plain_counts
from evallog.metrics.intervals import Uncertainty
from evallog.metrics.tally import Tally, effective_support
from evallog.results.shapes import Rate

RIVAL_METRICS: tuple[Metric, ...] = ("fbeta", "balanced_accuracy", "mcc", "average_precision")
_ENOUGH_POSITIVES = 30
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
    """Spares the draws: a 95% interval of a rate in n rows reaches no further than 1.5 / √n."""
    counts = plain_counts(run.measurement, len(run.classes))
    if counts is None or floor not in _CLASS_RATES:
        return False
    rows = counts.support if floor == "min_recall" else counts.tn + counts.fp
    return bool(margin * math.sqrt(rows) > 1.5)


def floor_missed(run: RunRecord, terms: Terms) -> Iterator[Found]:
    uncertainty = Uncertainty(run.measurement, len(run.classes))
    missed, crossed = [], []
    for floor, bound in terms.floors.items():
        value = uncertainty.point.floor_value(floor, terms, run.focus)
        shown = amount if floor.startswith("max") else rate
        name = (
            "The lowest recall" if floor == "min_recall" and not run.binary else _FLOOR_NAMES[floor]
        )
        where = " in deployment" if terms.deploy_prevalence and floor not in _CLASS_RATES else ""
        said = f"{name}{where} is {shown(defined(value))} against the plan's {bound:,g}"
        if not holds(floor, bound, value):
            missed.append(f"{said}.")
        elif run.split == "validation" and not run.cross_validated:
            # Its threshold was set right at the floor, so its interval always crosses it.
            continue
        elif _far_from_floor(run, floor, abs(value - bound)):
            continue
        elif (ends := uncertainty.floor(floor, terms, run.focus)) and not all(
            holds(floor, bound, end) for end in ends
        ):
            crossed.append(
                f"{said}: met, but its interval is {shown(ends[0])} to {shown(ends[1])}."
            )
    if too_thin := unsupported_recall_floor(run, terms):
        missed.append(too_thin)
    if missed or crossed:
        yield Found("warning" if missed else "info", " ".join(missed or crossed))


def accuracy_illusion(run: RunRecord, terms: Terms) -> Iterator[Found]:
    accuracy = run.metrics["accuracy"]
    if accuracy is None or accuracy < 0.8:
        return
    if run.binary and min(run.metrics["recall"] or 0, run.metrics["specificity"] or 0) >= 0.5:
        return
    tally = Tally.of(run.measurement, len(run.classes))
    worst = int(np.nanargmin(tally.recalls))
    recall = float(tally.recalls[worst])
    # A plan may trade recall away on purpose, by its floor or by a β under 1.
    failing = 0.5
    if run.binary and worst == 1:
        failing = min(terms.floors.get("min_recall", 1), 0.25 if terms.beta < 1 else 0.5)
    if recall < failing:
        yield Found(
            "warning",
            f"Accuracy is {rate(accuracy)}, yet the class {quoted(run.classes[worst])} "
            f"({amount(float(tally.support[worst]))} rows) has a recall of {rate(recall)}.",
        )


def metric_conflict(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """On a scale where useless is about 0 and perfect is 1, one metric is poor and another good."""
    given = {name: value for name in RIVAL_METRICS if (value := run.metrics[name]) is not None}
    skill = dict(given)
    if "balanced_accuracy" in skill:
        chance = 1 / len({cell.true for cell in run.measurement.cells})
        skill["balanced_accuracy"] = (skill["balanced_accuracy"] - chance) / (1 - chance)
    worst, best = max(min(skill.values()), 0), max(skill.values())
    if worst < 0.3 and best - worst >= 0.5:
        told = listed(
            f"{metric_name(name, run.beta)} {rate(value)}" for name, value in given.items()
        )
        yield Found("warning", f"These tell different stories about one run: {told}.")


def group_collapse(run: RunRecord, terms: Terms) -> Iterator[Found]:
    told = []
    for each in collapses(run):
        label = "" if each["label"] is None else f" of {quoted(each['label'])}"
        cases = f"{amount(each['cases'])} {'positives' if each['metric'] == 'recall' else 'alerts'}"
        told.append(
            f"{each['metric']}{label} is {rate(each['rate'])} where {each['column']} is "
            f"{quoted(each['value'])} ({cases}), against {rate(each['elsewhere'])} elsewhere"
        )
    if told:
        more = f"; and {len(told) - 3} more" if len(told) > 3 else ""
        yield Found("warning", f"The {'; '.join(told[:3])}{more}.")


def prevalence_mismatch(run: RunRecord, terms: Terms) -> Iterator[Found]:
    own = run.totals.prevalence
    others = {"deployment": terms.deploy_prevalence}
    if run.test and run.validation and (other := run.validation.prevalence):
        # The two shares must differ by more than their positives' own noise.
        theirs = (
            run.choice.get("smaller_class", run.choice["support"])
            if run.choice
            else _positives(run)
        )
        if abs(math.log(other / own)) > 3 * math.sqrt(1 / theirs + 1 / _positives(run)):
            others["validation"] = other
    cells, told = run_cells(run), []
    for place, prevalence in others.items():
        if prevalence is None or not run.binary:
            continue
        here, there = cells.precision, cells.at(prevalence).precision
        odds = prevalence / (1 - prevalence) / (own / (1 - own))
        if not 1 / 1.5 < odds < 1.5 and abs(there - here) >= min(0.05, 0.25 * here) > 0:
            told.append(f"at {place}'s {percent(prevalence)} it would be {rate(float(there))}")
    if told:
        yield Found(
            "warning",
            f"Precision is {rate(run.metrics['precision'])} at this split's prevalence of "
            f"{percent(own)}; {listed(told)}.",
        )


def prior_shift(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    told = []
    for event in context.events_with(ObservedCounts, "run_id", run.id):
        seen = compare_observation(run, context.terms(run), event)
        shifts: dict[Rate, bool | None] = {
            "recall": seen.recall_lost,
            "precision": seen.precision_lost,
            "alert_rate": seen.alert_rate_left,
        }
        for name in filter(shifts.get, shifts):
            shown = percent if name == "alert_rate" else rate
            told.append(
                f"On {event.at[:10]} the {name.replace('_', ' ')} was "
                f"{shown(seen.observed[name])}, where {shown(seen.expected[name])} was expected."
            )
        told += [
            f"On {event.at[:10]} the recall of {quoted(each['class'])} was "
            f"{rate(each['observed'])}, where {rate(each['expected'])} was expected."
            for each in reversed(seen.classes_lost)
        ]
    if told:
        yield Found("warning", " ".join(told[-4:]))


def low_support(run: RunRecord, terms: Terms) -> Iterator[Found]:
    positives, support = _positives(run), run.totals.support
    if positives < _ENOUGH_POSITIVES - 1e-9:
        weighted = (
            ""
            if math.isclose(positives, support)
            else f", worth {amount(positives)} unweighted rows"
        )
        yield Found(
            "warning",
            f"The class {quoted(run.classes[run.focus])} has a support of "
            f"{amount(support)}{weighted}; "
            f"under {_ENOUGH_POSITIVES}, one row moves its recall by "
            f"{percent(min(1 / positives, 1))}.",
        )
