"""Rules about what a run was seen to do in service."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from evallog.audit.context import AuditContext, Found
from evallog.comparison.floors import breach_text, is_best_case, is_breached, judged_floors
from evallog.entries.events import ObservedCounts, RunRecord
from evallog.metrics.cells import holds
from evallog.results.shapes import Breach


class _Seen(NamedTuple):
    day: str
    judged: Breach


def floor_breached(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """A warning at most, since an error would stand in the way of a rollback."""
    by_floor: dict[str, list[_Seen]] = defaultdict(list)
    for event in context.events_with(ObservedCounts, "run_id", run.id):
        for judged in judged_floors(run, context.terms(run), event):
            # A best case that meets the floor shows nothing.
            if is_breached(judged) or not is_best_case(judged):
                by_floor[judged["floor"]].append(_Seen(event.at[:10], judged))
    found = [each for seen in by_floor.values() for each in _of_floor(seen, not run.binary)]
    if found:
        found.sort(key=lambda each: each.severity != "warning")
        yield Found(found[0].severity, " ".join(each.detail for each in found))


def _of_floor(seen: list[_Seen], many_classes: bool) -> Iterator[Found]:
    """The last clear breach stands until a later observation is clearly better than it."""
    breaches = [at for at, each in enumerate(seen) if is_breached(each.judged)]
    if not breaches:
        return
    clear = [at for at in breaches if seen[at].judged["clear"]]
    last = (clear or breaches)[-1]
    day, breach = seen[last]
    told = f"On {day} {breach_text(breach, many_classes)}, "
    told += "more than chance explains." if clear else "which chance may explain."
    met = [each for each in seen[last + 1 :] if not is_breached(each.judged)]
    recovered = [each for each in met if _is_clearly_better(each.judged, breach)]
    if recovered or met:
        day, later = (recovered or met)[-1]
        told += f" It {'recovered' if recovered else 'was met later'}: on {day} "
        told += breach_text(later, many_classes)
        told += ", on too few cases to show a recovery." if clear and not recovered else "."
    if len(breaches) > 1:
        told += f" It was breached in {len(breaches):,} of {len(seen):,} observations"
        told += ", the latest among them." if breaches[-1] == len(seen) - 1 else "."
    yield Found("warning" if clear and not recovered else "info", told)


def _is_clearly_better(later: Breach, breach: Breach) -> bool:
    return all(holds(breach["floor"], breach["observed"], end) for end in later["interval"])
