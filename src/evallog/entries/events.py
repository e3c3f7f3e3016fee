"""Every kind of entry that the log holds, and their parts, gathered for importing in one place.

Each kind is a frozen dataclass in one of the modules below. `codec.py` turns them into JSON.
"""

from evallog.entries.base import Event, PlanVersion, last_change
from evallog.entries.corrections import Corrects, ObservationRetraction, Relabelling
from evallog.entries.decisions import (
    CandidateKey,
    DecidedEvent,
    Decision,
    LabelDecision,
    accepted_choice,
    own_scale,
    was_declined,
)
from evallog.entries.measurements import (
    AverageSpread,
    Cell,
    ClusterSpread,
    Costs,
    DataSet,
    Dependence,
    Fold,
    Measurement,
    Optimum,
    Overlap,
    ScoreQuality,
    Totals,
)
from evallog.entries.registry import (
    Approval,
    Attachment,
    Demotion,
    Description,
    Inspection,
    Promotion,
    Prune,
    Refusal,
    Retraction,
    SavedComparison,
    Waiver,
)
from evallog.entries.runs import Basis, LabelResult, RevealedFrom, RunRecord, Submission
from evallog.entries.samples import Sample, Stratum
from evallog.entries.service import ObservedCounts, ObservedLabel

__all__ = [
    "Approval",
    "Attachment",
    "AverageSpread",
    "Basis",
    "CandidateKey",
    "Cell",
    "ClusterSpread",
    "Corrects",
    "Costs",
    "DataSet",
    "DecidedEvent",
    "Decision",
    "Demotion",
    "Dependence",
    "Description",
    "Event",
    "Fold",
    "Inspection",
    "LabelDecision",
    "LabelResult",
    "Measurement",
    "ObservationRetraction",
    "ObservedCounts",
    "ObservedLabel",
    "Optimum",
    "Overlap",
    "PlanVersion",
    "Promotion",
    "Prune",
    "Refusal",
    "Relabelling",
    "Retraction",
    "RevealedFrom",
    "RunRecord",
    "Sample",
    "SavedComparison",
    "ScoreQuality",
    "Stratum",
    "Submission",
    "Totals",
    "Waiver",
    "accepted_choice",
    "last_change",
    "own_scale",
    "was_declined",
]
