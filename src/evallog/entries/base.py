"""What every entry of the log has in common, and the plan that an experiment begins with."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from evallog.basics.terms import Terms


@dataclass(frozen=True, kw_only=True)
class Event:
    """One thing that happened in an experiment. Each kind of entry in the log is a subclass."""

    experiment: str
    # The entry's number, time and user are set when it is written. They are left out of
    # comparisons, so that a repeated command equals the entry that it repeats.
    entry: int = field(default=0, compare=False)
    at: str = field(default="", compare=False)
    by: str = field(default="", compare=False)
    # The Postgres login that inserted the entry. It is None for an entry that was made on SQLite,
    # or before schema 0003.
    login: str | None = field(default=None, compare=False)

    @property
    def actor(self) -> str:
        """Return who made the entry: the Postgres login if there is one, or else the name the user
        gave.
        """
        return self.login or self.by


@dataclass(frozen=True, kw_only=True)
class PlanVersion(Event):
    """One version of an experiment's plan: its terms, and the written reason for them."""

    version: int
    terms: Terms
    rationale: str
    # Why the plan was changed. The first version has none.
    amendment: str | None = None
    # Who reviews the experiment, and which aliases need a reviewer's approval. These are no terms,
    # because they move neither a threshold nor a ranking.
    reviewers: list[str] | None = None
    protected_aliases: list[str] | None = None
    # By label, the reason for the terms that a label of a multi-label plan has for itself.
    label_rationales: dict[str, str] | None = None

    def of_label(self, label: str) -> "PlanVersion":
        """Return the two-class plan by which one label of a multi-label plan is judged."""
        rationale = (self.label_rationales or {}).get(label, self.rationale)
        return replace(
            self, terms=self.terms.of_label(label), rationale=rationale, label_rationales=None
        )


def last_change(plans: Sequence[PlanVersion]) -> PlanVersion:
    """Return the plan version that set the latest terms. Later versions only reword the reason."""
    position = len(plans) - 1
    while position and plans[position - 1].terms == plans[position].terms:
        position -= 1
    return plans[position]


def review_changes(old: PlanVersion | None, new: PlanVersion) -> dict[str, tuple[str, str]]:
    """Return the old and new text of the reviewers and protected aliases, where they differ."""
    changes = {}
    for name in ("reviewers", "protected_aliases"):
        before, after = getattr(old, name, None), getattr(new, name)
        if before != after:
            changes[name] = " + ".join(before or ["none"]), " + ".join(after or ["none"])
    return changes
