"""Puts a correction of labels into words, for `relabel`, the audit and the history alike."""

from evallog.basics.wording import counted, listed, quoted
from evallog.entries.events import Relabelling

_WHY_UNMEASURED = {
    "pruned": "their predictions were pruned",
    "counts": "they were recorded as counts",
    "no-ids": "their rows have no ids",
}


def describe_relabelling(relabelling: Relabelling) -> list[str]:
    """Return sentences on how many labels a correction changed, and on all that followed."""
    changed = (
        f"On {relabelling.at[:10]} {relabelling.by} corrected "
        f"{counted(relabelling.changed, 'label')} of the {relabelling.rows:,} in "
        f"{quoted(relabelling.test_set)}."
    )
    return [changed, *effects_on_ranking(relabelling), *left_uncorrected(relabelling)]


def effects_on_ranking(relabelling: Relabelling) -> list[str]:
    """Return sentences on whether a correction changed the leader or favoured a candidate."""
    before, after = relabelling.leader_before, relabelling.leader_after
    if before != after:
        sentences = [f"The leader changed from {before or 'none'} to {after or 'none'}."]
    elif after:
        sentences = [f"The leader is still {after}."]
    else:
        sentences = ["Still no candidate meets the floors."]
    if favour := relabelling.favour:
        sentences.append(
            f"The changes favour {favour['candidate']}: of the {favour['disputed']:,} corrected "
            f"rows on which it disagrees with {favour['rival']}, {favour['sided']:,} now side "
            "with it, which is more than chance explains."
        )
    return sentences


def left_uncorrected(relabelling: Relabelling) -> list[str]:
    """Return sentences that name the runs and the other experiments that keep the old labels."""
    sentences = []
    for why, explanation in _WHY_UNMEASURED.items():
        runs = [row for row in relabelling.unmeasured if row["why"] == why]
        if names := [f"{row['run']} ({row['model']})" for row in runs]:
            sentences.append(f"These runs keep the old labels, as {explanation}: {listed(names)}.")
    if others := relabelling.other_experiments:
        sentences.append(
            "These other experiments use the set too, and their labels were not changed: "
            f"{listed(map(quoted, others))}."
        )
    return sentences
