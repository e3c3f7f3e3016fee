"""Enforces the plan's limit on how many candidate models may be tried on one test set.

Showing a new candidate's result on the set is called a look. A run, a submission or an observation
of a model in service is refused if it would take one look too many.
"""

from evallog.basics.terms import Terms
from evallog.basics.wording import counted, quoted
from evallog.comparison.looks import UNWRITTEN, Looks, Touching, looks_among, shown
from evallog.datasets.policies import why_looks_are_shared
from evallog.datasets.relation import KnownSet
from evallog.entries.events import ObservedCounts, RunRecord, Submission
from evallog.errors import Refused
from evallog.evaluation import refusals
from evallog.results.shapes import Look
from evallog.store.reader import Reader


def check_budget(reader: Reader, new: RunRecord | Submission, terms: Terms) -> None:
    """Refuse a run or submission that would exceed the plan's limit of looks at its test set.

    A look is the showing of a new candidate model's result on that set.
    """
    if terms.max_test_looks is None:
        return
    ledger, test_set = Looks(reader), KnownSet.of(new)
    if earlier := _looks_that_spent(terms.max_test_looks, ledger, test_set, new):
        refusal = refusals.budget_spent(new, earlier, terms.max_test_looks)
        if match := ledger.other_set_behind(test_set):
            other, relation = match
            name = quoted(other.name) if other.name else other.data.fingerprint
            known_as = f"the set {name} in {quoted(other.experiment)}"
            if why := why_looks_are_shared(relation, known_as):
                raise Refused(f"{why} {refusal.message}", refusal.code)
        raise refusal


def check_batch_budget(reader: Reader, observation: ObservedCounts, terms: Terms) -> None:
    """Refuse to observe a model on a batch of rows that is really a used-up test set.

    A test set is used up when as many candidate models have been tried on it as the plan allows.
    Only a further candidate is refused.
    """
    if terms.max_test_looks is None or observation.data is None:
        return
    ledger = Looks(reader)
    for test_set in ledger.test_sets_in(observation):
        if earlier := _looks_that_spent(terms.max_test_looks, ledger, test_set, observation):
            raise Refused(
                "This batch has the labelled rows of a test set, so showing the result of run "
                f"{observation.run_id} on it is a look at that set. The plan allows "
                f"{counted(terms.max_test_looks, 'look')}, and the set has had {len(earlier)}. "
                "Observe the run on other rows, or on these rows without their labels.",
                "test-budget-spent",
            )


def _looks_that_spent(budget: int, ledger: Looks, test_set: KnownSet, new: Touching) -> list[Look]:
    """Return the earlier looks at a test set if `new` would exceed the allowed number of looks.

    A look is the showing of a new candidate model's result on the set. Return an empty list if
    `new` stays within the limit or needs no new look.
    """
    looks = looks_among(ledger.touches(test_set, new))
    if len(looks) > budget and looks[-1].entry == UNWRITTEN:
        return shown(looks[:-1])
    return []
