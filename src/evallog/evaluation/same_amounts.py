"""Notices when runs that are revealed together give the same rows different amounts of money."""

from collections.abc import Sequence

from evallog.entries.events import RunRecord


def other_amounts_notes(revealed: Sequence[RunRecord]) -> list[str]:
    """Return a note on each revealed run whose amounts differ from those that most runs have.

    Among equally common amounts, the first submitted count as the usual ones. A difference is no
    error, because a submission cannot be withdrawn, and would block its set for good.
    """
    notes = []
    for run in revealed:
        # Another version of the plan may name other columns of amounts.
        peers = [other for other in revealed if other.plan_version == run.plan_version]
        digests = [other.data.amounts for other in peers]
        usual = max(peers, key=lambda other: digests.count(other.data.amounts))
        if run.data.amounts != usual.data.amounts:
            notes.append(
                f"Run {run.id} gives these rows other amounts than run {usual.id} does, so the "
                "two are not ranked together. Each took its amounts from its submitted file. "
                "Retract the run whose amounts are wrong, with `evallog retract`."
            )
    return notes
