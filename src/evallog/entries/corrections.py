"""The log entries that correct earlier entries.

One gives a test set new labels, and one withdraws an observation of a model in service.
"""

from dataclasses import dataclass
from typing import NamedTuple

from evallog.entries.base import Event
from evallog.results.shapes import Favour, UnmeasuredRun


class Corrects(NamedTuple):
    """The link from a run on corrected labels to the earlier runs that it replaces.

    It holds their ids, and when and by whom the original run was recorded.
    """

    # Oldest first. There are several if the labels were corrected more than once.
    ids: list[str]
    # The entry, time and author of the original run, which is the first of `ids`.
    entry: int
    at: str
    by: str
    login: str | None = None


@dataclass(frozen=True, kw_only=True)
class Relabelling(Event):
    """The correction of a test set's labels, with what that did to the runs on the set.

    The runs that were measured again follow this entry, and each names the run that it supersedes.
    """

    # The set's name or, if it has none, its fingerprint before the correction.
    test_set: str
    reason: str
    # How many labels changed, and how many rows the set has.
    changed: int
    rows: int
    # By the id of each superseded run, the id of the run that takes its place.
    successors: dict[str, str]
    # By each fingerprint that the set had, its fingerprint with the corrected labels.
    fingerprints: dict[str, str]
    # The names of the leading candidates, or None where no candidate met the floors.
    leader_before: str | None
    leader_after: str | None
    favour: Favour | None
    # The runs on the set that keep the old labels, because their rows are not in the log.
    unmeasured: list[UnmeasuredRun]
    # The other experiments that use the set's rows. Their runs keep the old labels too.
    other_experiments: list[str]

    @property
    def is_suspect(self) -> bool:
        """Return whether a correction of labels changed the top-ranked model or favoured
        one model.
        """
        return self.leader_before != self.leader_after or self.favour is not None


@dataclass(frozen=True, kw_only=True)
class ObservationRetraction(Event):
    """The withdrawal of an observation of a model in service, with the reason.

    The observation itself stays in the log.
    """

    observation_id: str
    # The run that the observation is of.
    run_id: str
    reason: str
