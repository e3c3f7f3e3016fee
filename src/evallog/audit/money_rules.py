"""The audit rule about runs whose rows are priced by their amounts."""

from collections.abc import Iterator

from evallog.audit.context import Found
from evallog.basics.terms import Terms
from evallog.basics.wording import amount, by_weight, counted, quoted
from evallog.entries.events import RunRecord
from evallog.metrics.tally import Tally

# Both limits are judgements. Rows are few if they are at most this many, and at most this share
# of their class. With equal amounts it takes half of the class to carry most of the money.
_FEW_ROWS, _FEW_SHARE = 10, 0.1


def money_concentrated(run: RunRecord, terms: Terms) -> Iterator[Found]:
    """Report a set in which a few rows carry most of the cost of the misses or the false alarms."""
    costs = run.measurement.costs
    if costs is None or costs.rows_for_most is None:
        return
    sizes = Tally.of(run.measurement, 2).support
    sides = ((1, "positive", terms.cost_fn_col), (0, "negative", terms.cost_fp_col))
    for label, noun, column in sides:
        rows, size = costs.rows_for_most[label], float(sizes[label])
        if column and 0 < rows <= min(_FEW_ROWS, max(_FEW_SHARE * size, 1)):
            yield Found(
                "warning",
                f"Just {amount(rows)} of {counted(size, noun)}{by_weight(run.weighted)} "
                f"{'carries' if rows == 1 else 'carry'} over half of their {quoted(column)}. "
                "Savings and expected cost turn on those rows, and the intervals cannot allow for "
                "far larger amounts than this set has.",
            )
