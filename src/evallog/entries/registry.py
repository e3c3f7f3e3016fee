"""The entries that say what became of runs: promoted, retracted, waived, pruned or refused."""

from dataclasses import dataclass

from evallog.basics.terms import Split
from evallog.basics.values import Json
from evallog.entries.base import Event
from evallog.results.shapes import Artifact, Origin, SavedRanking


@dataclass(frozen=True, kw_only=True)
class Attachment(Event):
    """An artifact that was given to a run after the run was recorded."""

    run_id: str
    artifact: Artifact


@dataclass(frozen=True, kw_only=True)
class Refusal(Event):
    """An attempt that the rules turned down. It says what was tried, and holds no metric."""

    # The command that was refused, such as `record` or `promote`.
    action: str
    code: str
    message: str
    beta: float | None = None
    model: str | None = None
    seed: int | None = None
    params: Json | None = None
    origin: Origin | None = None
    threshold_source: str | None = None
    run_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class Retraction(Event):
    """The withdrawal of a run, with the reason. The run itself stays in the log."""

    run_id: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class SavedComparison(Event):
    """A ranking of candidates that a user asked to keep in the experiment's history."""

    note: str
    comparison: SavedRanking
    winner: str | None
    verdict: str


@dataclass(frozen=True, kw_only=True)
class Approval(Event):
    """A reviewer's consent that a run, with this threshold and artifact, may go into service."""

    run_id: str
    reason: str
    threshold: float | None
    # None if the run had no artifact when it was approved.
    artifact_sha256: str | None


@dataclass(frozen=True, kw_only=True)
class Promotion(Event):
    """The giving of an alias to a run, with the reason and the ranking at that time."""

    alias: str
    run_id: str
    previous_run_id: str | None
    reason: str
    comparison: SavedRanking | None
    # Whether the alias only follows its model to the run that `relabel` measured again.
    relabelled: bool = False


@dataclass(frozen=True, kw_only=True)
class Demotion(Event):
    """The clearing of an alias, after which no run holds that alias."""

    alias: str
    previous_run_id: str
    reason: str
    run_id: None = None


@dataclass(frozen=True, kw_only=True)
class Waiver(Event):
    """A user's acceptance of the present findings of one audit rule, with the reason."""

    # None where the findings are about the experiment as a whole.
    run_id: str | None
    rule: str
    reason: str
    findings: list[str]


@dataclass(frozen=True, kw_only=True)
class Prune(Event):
    """The deletion of some runs' kept rows, with the digests and size of the deleted files."""

    runs: list[str]
    digests: list[str]
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Inspection(Event):
    """A user's reading of a test set row by row, through `errors` or `predictions`."""

    run_id: str
    # Validation rows are inspected only where they also serve as a test set.
    split: Split
    # The id of the run that the rows were compared with, if any.
    against: str | None = None


@dataclass(frozen=True, kw_only=True)
class Description(Event):
    """What a user wrote for the experiment's model card, such as its intended use or limits."""

    # By key. An empty text removes what an earlier entry wrote under that key.
    texts: dict[str, str]
