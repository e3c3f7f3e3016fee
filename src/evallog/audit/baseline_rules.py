"""The audit rule that holds a model against what one could do with no model at all."""

import math
from collections.abc import Iterator
from statistics import NormalDist

from evallog.audit.context import Found
from evallog.basics.tails import fisher_lower
from evallog.basics.terms import Terms, direction
from evallog.basics.wording import by_weight, counted, metric_name, percent, rate
from evallog.entries.events import RunRecord
from evallog.metrics.cells import Cells
from evallog.metrics.tally import Tally, effective_support

# The three limits are judgements. `benchmarks/trivial.py` measures how often they fire.
# A model has shown skill if random alerts would do as well less often than this.
_CHANCE = 0.01
# A model alerts on nearly everything from this share of the rows on.
_NEARLY_ALL = 0.9
# Such a model must beat alerting on every row by this share of the plan's metric.
_LEAST_GAIN = 0.02
# With so many hits, and so many standard errors above chance, the exact test is not needed.
_MANY_HITS, _FAR_ABOVE_CHANCE = 20, 6.0


def no_better_than_trivial(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a run whose decisions are no better than random alerts, or than alerting on all rows.

    A low value of the plan's metric is no evidence of that. Where positives are common, alerting
    on every row has a high F-beta, and yet a useful model with a lower value is far from trivial.
    """
    tally = Tally.of(run.measurement, len(run.classes))
    cells = tally.against_rest(run.focus)
    if not (cells.support > 0 and cells.fp + cells.tn > 0):
        # Reported rates may leave the cells unknown.
        return
    if (savings := run.metrics["savings"]) is not None and savings <= 0:
        yield Found(
            "warning",
            f"The model's savings are {rate(savings)}: at the plan's costs, alerting on nothing or "
            "on everything would be no dearer.",
        )
        return
    if run.binary and cells.alert_rate >= _NEARLY_ALL:
        always = float(Cells(cells.support, cells.fp + cells.tn, 0, 0).metric(terms.metric, terms))
        value = float(cells.metric(terms.metric, terms))
        if direction(terms.metric) * (value - always) <= _LEAST_GAIN * abs(always):
            yield Found(
                "warning",
                f"The model alerts on {percent(cells.alert_rate)} of the rows. Its "
                f"{metric_name(terms.metric, terms.beta)} is {rate(value)}, and alerting on every "
                f"row would give {rate(always)}.",
            )
            return
    classes = [1] if run.binary else [code for code, rows in enumerate(tally.support) if rows]
    if any(_beats_chance(run, tally, code, _CHANCE / len(classes)) for code in classes):
        return
    if run.binary:
        positives = counted(float(cells.support), "positive") + by_weight(run.weighted)
        detail = (
            f"The model alerts on {percent(cells.recall)} of the positives and on "
            f"{percent(cells.false_alarm_rate)} of the negatives. With {positives}, that does "
            "not show it to be better than alerts raised at random."
        )
    else:
        detail = "No class is predicted for its own rows more often than guessing could explain."
    yield Found("warning", detail)


def _beats_chance(run: RunRecord, tally: Tally, code: int, level: float) -> bool:
    """Return whether a class is predicted for its own rows clearly more often than for other rows.

    This is Fisher's exact test, one-sided. With few positives it often misses real skill, so a
    ROC AUC that is beyond chance (the Mann-Whitney test) counts too. Weighted rows count by their
    effective number.
    """
    cells = tally.against_rest(code)
    positives, negatives = float(cells.support), float(cells.fp + cells.tn)
    if run.weighted:
        size = len(run.classes)
        sizes = [effective_support(run.measurement, size, other) for other in range(size)]
        positives, negatives = sizes[code], sum(sizes) - sizes[code]
    recall, false_alarm_rate = float(cells.recall), float(cells.false_alarm_rate)
    if not recall > false_alarm_rate:
        return False
    area = run.metrics["roc_auc"]
    if run.binary and area is not None:
        area_error = math.sqrt((positives + negatives + 1) / (12 * positives * negatives))
        if NormalDist(0.5, area_error).cdf(area) > 1 - level:
            return True
    hits, false_alarms = recall * positives, false_alarm_rate * negatives
    alert_rate = (hits + false_alarms) / (positives + negatives)
    error = math.sqrt(alert_rate * (1 - alert_rate) * (1 / positives + 1 / negatives))
    if hits >= _MANY_HITS and recall - false_alarm_rate > _FAR_ABOVE_CHANCE * error:
        return True
    return fisher_lower(false_alarms, negatives, hits, positives) < level
