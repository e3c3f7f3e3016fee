"""The audit rule about candidates that came to a test set after someone had read its rows."""

from collections.abc import Iterator

from evallog.audit.context import AuditContext, Found
from evallog.comparison.looks import candidate_behind, looks_among
from evallog.datasets.relation import KnownSet
from evallog.entries.events import RunRecord
from evallog.store.touches import Touch


def came_after_inspection(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    """Report a run whose model was first tried on a test set after someone read that set's rows.

    A further seed of an earlier candidate is not reported, and neither is a promoted model that is
    measured again.
    """
    if not run.tested:
        return
    ledger = context.looks
    key = run.data.fingerprint, run.data.name
    inspections = context.once(("inspections", key), lambda: ledger.inspections(KnownSet.of(run)))
    # An imported or copied run may have been made before it came on record.
    if not inspections or inspections[0].entry > run.decided or inspections[0].at > run.made_at:
        return
    first, candidate = inspections[0], candidate_behind(Touch.of(run))
    looks = context.once(("all looks", key), lambda: looks_among(ledger.touches(KnownSet.of(run))))
    if any(
        first.entry < look.entry <= run.decided and candidate_behind(look) == candidate
        for look in looks
    ):
        yield Found(
            "warning",
            f"{first.by} read this test set's rows on {first.at[:10]}, for run {first.id}, before "
            "this candidate came to the set. A model that was changed to fix those rows scores "
            "better on them than it will on new data.",
        )
