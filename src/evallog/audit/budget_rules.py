"""The audit rule about runs on a test set that more candidates have tried than the plan allows."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from evallog.audit.context import AuditContext, Found
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison.looks import candidate_behind, looks_among
from evallog.datasets.relation import KnownSet
from evallog.entries.events import RunRecord
from evallog.store.touches import Touch


class _SetHistory(NamedTuple):
    """Each time that a new candidate model's result was shown on one test set (a look).

    It also says at which log entry each candidate of one experiment was first tested.
    """

    looks: list[Touch]
    first_tested: dict[Hashable, int]


def over_budget(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a run whose test set had been tried by more candidate models than the plan allows.

    `record` refuses only a candidate that is new to the set. This rule also catches a candidate
    that was first tried on the set where the limit did not apply, and was recorded here after
    several had been tried.
    """
    budget = context.terms(run).max_test_looks
    if budget is None or not run.tested or not context.made_under_its_plan(run):
        return
    key = "looks", run.data.fingerprint, run.data.name
    history = context.once(key, lambda: _history(context, run))
    candidate = candidate_behind(Touch.of(run))
    earlier = [look for look in history.looks if look.entry <= run.decided]
    own_looks = [look.entry for look in earlier if candidate_behind(look) == candidate]
    if not own_looks:
        # The run is a rescoring, which takes no look.
        return
    # One more seed of a candidate that was tested within the budget is within the budget too.
    chosen_at = max(own_looks[-1], history.first_tested.get(candidate, run.decided))
    looks = [look for look in earlier if look.entry <= chosen_at]
    if len(looks) > budget:
        ways = Counter(_way(look, run.experiment) for look in looks)
        yield Found(
            "error",
            f"The plan allows {counted(budget, 'look')} at a test set, but by the time of this "
            f"run its set had been used for {len(looks)}: "
            f"{listed((f'{count} {way}' for way, count in ways.most_common()), 5)}. "
            "Picking the best of many candidates on one set flatters its score.",
        )


def _history(context: AuditContext, run: RunRecord) -> _SetHistory:
    touches = context.looks.touches(KnownSet.of(run))
    first_tested: dict[Hashable, int] = {}
    for touch in touches:
        if touch.used_as == "test" and touch.experiment == run.experiment:
            first_tested.setdefault(candidate_behind(touch), touch.entry)
    return _SetHistory(looks_among(touches), first_tested)


def _way(look: Touch, experiment: str) -> str:
    """Return a phrase for how a test set's rows were used, such as "as validation".

    If they were used in another experiment, the phrase names that experiment.
    """
    ways = {"test": "as test", "validation": "as validation", "batch": "as an observed batch"}
    if look.experiment == experiment:
        return ways[look.used_as]
    return f"{ways[look.used_as]} in {quoted(look.experiment)}"
