"""Converts events to and from the JSON that the log's entries are stored as.

The stored keys are spelled out here, so that renaming a field cannot change the format: write
`key:field` instead. A fact that is added later goes under `optional`. It is then left out
while it is None or False, so that an entry without that fact is stored as it always was.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

from evallog.basics.terms import ADDED_METRICS, PLAN_METRICS, PromoteOn, Terms, Unit
from evallog.basics.values import Json
from evallog.entries import events
from evallog.entries.incidents import IncidentCounts
from evallog.results import shapes

_DECISION_FIELDS = frozenset(field.name for field in fields(events.Decision))


class UnknownFact(Exception):
    """An entry holds a fact or kind that only a newer evallog writes. The message names it."""


def _absent(value: Any) -> bool:
    return value is None or value is False


class _Form:
    """The stored form of one type: its JSON keys, and the forms of the values nested in them."""

    def __init__(
        self, build: Callable[..., Any], keys: str, optional: str = "", **inner: Any
    ) -> None:
        pairs = [word.partition(":") for word in f"{keys} {optional}".split()]
        self.build, self.inner = build, inner
        # Python matches interned keywords to parameters several times as fast as JSON's own keys.
        self.fields = {key: sys.intern(field or key) for key, _, field in pairs}
        self.optional = {word.partition(":")[0] for word in optional.split()}

    def encode(self, value: Any) -> Json:
        """Return a value as JSON, without the optional facts that the value does not have."""
        get = value.get if isinstance(value, dict) else value.__getattribute__
        facts = {key: get(field) for key, field in self.fields.items()}
        facts = {k: v for k, v in facts.items() if k not in self.optional or not _absent(v)}
        return facts | {k: form.encode(facts[k]) for k, form in self.inner.items() if facts.get(k)}

    def decode(self, facts: Json, **stamps: Any) -> Any:
        """Build a value from its stored JSON, or raise `UnknownFact` for a key that is unknown."""
        field_of, inner = self.fields, self.inner
        if not facts.keys() <= field_of.keys():
            raise UnknownFact(f"the fact `{min(facts.keys() - field_of.keys())}`")
        by_field = stamps
        for key, value in facts.items():
            by_field[field_of[key]] = inner[key].decode(value) if key in inner and value else value
        return self._assemble(by_field)

    def _assemble(self, facts: Json) -> Any:
        """Build a value from its decoded facts, which this method is free to change."""
        return self.build(**facts)


class _DecidedForm(_Form):
    """Converts a run or submission to and from the JSON that the log stores.

    The fields of its `decision`, such as the model and threshold, are stored as top-level keys.
    """

    def _assemble(self, facts: Json) -> Any:
        decided = {name: facts.pop(name) for name in _DECISION_FIELDS.intersection(facts)}
        facts["decision"] = events.Decision(**decided)
        return self.build(**facts)


class _RunForm(_DecidedForm):
    """Converts a run to and from the JSON that the log stores.

    The metrics that were added in schema 0003 are left out where they have no value, so a run that
    counts no money is stored as it was before. The negative predictive value is never stored,
    because it follows from the confusion matrix. A multi-label run stores every metric.
    """

    def encode(self, value: Any) -> Json:
        facts = super().encode(value)
        if not value.multi_label:
            facts["metrics"] = {
                name: figure
                for name, figure in value.metrics.items()
                if name not in ADDED_METRICS or (name != "npv" and figure is not None)
            }
        return facts

    def _assemble(self, facts: Json) -> Any:
        if "label_results" not in facts:
            stored = facts["metrics"]
            metrics: Json = dict.fromkeys(ADDED_METRICS)
            # Each entry would otherwise keep its own copy of every metric's name.
            metrics.update(zip(map(sys.intern, stored), stored.values(), strict=True))
            facts["metrics"] = metrics
            metrics["npv"] = facts["measurement"].npv if len(facts["classes"]) == 2 else None
        return super()._assemble(facts)


class _DataSetForm(_Form):
    """Converts a data set to and from the JSON that the log stores.

    The set of each label of a multi-label set is stored as what differs from the whole set. A
    sketch that only the whole set has is stored there as None.
    """

    def encode(self, value: Any) -> Json:
        whole = super().encode(replace(value, by_label=None) if value.by_label else value)
        if not value.by_label:
            return whole
        by_label = {}
        for label, part in value.by_label.items():
            facts = _differing(super().encode(part), whole)
            facts["sketches"] = _differing(part.sketches, value.sketches)
            by_label[label] = facts
        return whole | {"by_label": by_label}

    def _assemble(self, facts: Json) -> Any:
        if "by_label" not in facts:
            return self.build(**facts)
        whole = {key: value for key, value in facts.items() if key != "by_label"}
        parts = {}
        for label, own in facts["by_label"].items():
            sketches = whole["sketches"] | own["sketches"]
            present = {key: sketch for key, sketch in sketches.items() if sketch is not None}
            parts[label] = self.decode(whole | own | {"sketches": present})
            parts[label] = replace(parts[label], label=label)
        return self.build(**whole, by_label=parts)


def _differing(part: Json, whole: Json) -> Json:
    """Return the values of `part` that `whole` does not share, with None for what it lacks."""
    return {key: part.get(key) for key in part | whole if part.get(key) != whole.get(key)}


class _ByName(NamedTuple):
    """Converts a dict to and from stored JSON, by applying the same conversion to each value."""

    form: Any

    def encode(self, values: Json) -> Json:
        return {name: self.form.encode(value) for name, value in values.items()}

    def decode(self, facts: Json) -> Json:
        return {name: self.form.decode(value) for name, value in facts.items()}


class _ListOf(NamedTuple):
    """Converts a list to and from stored JSON, by applying the same conversion to each item."""

    form: _Form

    def encode(self, values: list[Any]) -> list[Json]:
        return list(map(self.form.encode, values))

    def decode(self, facts: list[Json]) -> list[Any]:
        return list(map(self.form.decode, facts))


class _Cells:
    """Stores each cell of a confusion matrix as a list of its four fields."""

    def encode(self, cells: list[events.Cell]) -> list[list[Any]]:
        return [[cell.true, cell.predicted, cell.weight, cell.squared_weight] for cell in cells]

    def decode(self, facts: list[list[Any]]) -> list[events.Cell]:
        return list(map(events.Cell._make, facts))


def _terms(**facts: Any) -> Terms:
    if facts["metric"] not in PLAN_METRICS:
        raise UnknownFact(f"the metric `{facts['metric']}`")
    promote_on: PromoteOn = "cross-validation" if facts.pop("promote_on_folds", False) else "test"
    unit: Unit = "incident" if facts.pop("by_incident", False) else "row"
    return Terms(**facts, promote_on=promote_on, unit=unit)


_TERMS = _Form(
    _terms,
    "beta metric min_recall recall_confidence min_precision max_alerts_per_day events_per_day "
    "deploy_prevalence cost_fn cost_fp require_verified",
    "min_specificity promote_on_folds max_test_looks require_blind cost_fn_col cost_fp_col "
    "by_incident multi_label for_label",
)
_MEASUREMENT = _Form(
    events.Measurement,
    "rows cells average_precision roc_auc",
    "spread out_of_fold sampled heaviest_alert costs incidents by_label average_spread",
    average_spread=_Form(events.AverageSpread, "macro micro"),
    cells=_Cells(),
    costs=_Form(events.Costs, "cells squared_costs rows_for_most", cells=_Cells()),
    incidents=_Form(
        IncidentCounts,
        "rows negatives seconds incidents caught alarms false_alarms alerted_negatives series",
        "median_delay delay_interval caught_by_chance is_unit",
    ),
    spread=_Form(events.ClusterSpread, "errors size recall_effects precision_effects"),
)
_MEASUREMENT.inner["by_label"] = _ByName(_MEASUREMENT)
_DATA_SET = _DataSetForm(
    events.DataSet,
    "fingerprint name prevalence rows outputs scores weights pairable summary sketches dropped",
    "amounts by_label",
)
_ORIGIN = _Form(shapes.Origin, "source id at by", "key identity")
_ARTIFACT = _Form(shapes.Artifact, "uri sha256")
_GIT = _Form(shapes.Git, "commit branch dirty")
_FOLDS = _ListOf(_Form(events.Fold, "repeat name threshold measurement", measurement=_MEASUREMENT))
_CHOICE = _Form(
    shapes.ThresholdChoice,
    "rows support value precision recall floors_feasible hard_scores recall_required "
    "feasible_range",
    "labels_corrected plan_version smaller_class distinct_scores declined sampled",
)
_LABEL_DECISIONS = _ByName(
    _Form(
        events.LabelDecision,
        "threshold threshold_source evidence",
        "doubt choice folds shared_threshold",
        choice=_CHOICE,
        folds=_FOLDS,
    )
)
# The forms of the facts that a run has, and each label of a multi-label run as well.
_RESULT_FORMS = {
    "totals": _Form(events.Totals, "support prevalence alerts", "minority_class"),
    "overlap": _Form(events.Overlap, "evidence rows share certain"),
    "optimum": _Form(events.Optimum, "objective chance", "refused"),
    "clusters": _Form(shapes.Clusters, "count with_positives effective caught"),
    "dependence": _Form(events.Dependence, "column length"),
    "score_quality": _Form(events.ScoreQuality, "intervals", "calibration"),
}
_RUN = _RunForm(
    events.RunRecord,
    "id identity model split plan_version beta beta_rationale basis threshold threshold_source "
    "evidence classes measurement totals metrics floors_met test validation groups threshold_from "
    "choice overlap optimum reported origin seed params tags note notes git",
    "corrects retuned_from "
    "clusters shared_clusters split_clusters dependence folds stands_for_test model_version "
    "artifact rescores columns lower_is_positive score_quality submitted blind doubt "
    "output_options no_answer by_label label_results",
    by_label=_LABEL_DECISIONS,
    label_results=_ByName(
        _Form(
            events.LabelResult,
            "beta totals metrics floors_met",
            "overlap optimum clusters dependence score_quality",
            **_RESULT_FORMS,
        )
    ),
    corrects=_Form(events.Corrects, "ids entry at by", "login"),
    artifact=_ARTIFACT,
    submitted=_Form(
        events.RevealedFrom,
        "id entry at by truth withheld",
        "labelled_by sample",
    ),
    folds=_FOLDS,
    measurement=_MEASUREMENT,
    test=_DATA_SET,
    validation=_DATA_SET,
    groups=_ByName(_ByName(_MEASUREMENT)),
    choice=_CHOICE,
    origin=_ORIGIN,
    git=_GIT,
    **_RESULT_FORMS,
)
_FORMS = {
    "plan": _Form(
        events.PlanVersion,
        "version terms rationale amendment",
        "reviewers protected_aliases label_rationales",
        terms=_TERMS,
    ),
    "run": _RUN,
    "refusal": _Form(
        events.Refusal,
        "action code message beta",
        "model seed params origin threshold_source run_id",
        origin=_ORIGIN,
    ),
    "retraction": _Form(events.Retraction, "run_id reason"),
    "comparison": _Form(events.SavedComparison, "note comparison winner verdict"),
    "approval": _Form(events.Approval, "run_id reason threshold artifact_sha256"),
    "promotion": _Form(
        events.Promotion, "alias run_id previous_run_id reason comparison", "relabelled"
    ),
    "demotion": _Form(events.Demotion, "alias run_id previous_run_id reason"),
    "observation": _Form(
        events.ObservedCounts,
        "run_id events alerts confirmed missed days note batch",
        "measurement audited audit_found missed_estimate no_estimate labelled_ids data by_label",
        by_label=_ByName(
            _Form(
                events.ObservedLabel,
                "events alerts confirmed missed",
                "measurement audited audit_found missed_estimate no_estimate all_events all_alerts",
                measurement=_MEASUREMENT,
            )
        ),
        data=_DATA_SET,
        measurement=_MEASUREMENT,
    ),
    "observation_retraction": _Form(events.ObservationRetraction, "observation_id run_id reason"),
    "relabelling": _Form(
        events.Relabelling,
        "test_set reason changed rows successors fingerprints leader_before leader_after favour "
        "unmeasured other_experiments",
    ),
    "waiver": _Form(events.Waiver, "run_id rule reason findings"),
    "description": _Form(events.Description, "texts"),
    "inspection": _Form(events.Inspection, "run_id split", "against"),
    "sample": _Form(
        events.Sample,
        "test_set fingerprint seed strata",
        "guarded_ids withheld",
        strata=_ListOf(_Form(events.Stratum, "name rows labels added")),
    ),
    "prune": _Form(events.Prune, "runs digests bytes"),
    "attachment": _Form(events.Attachment, "run_id artifact", artifact=_ARTIFACT),
    "submission": _DecidedForm(
        events.Submission,
        "id model plan_version threshold threshold_source evidence classes rows alerts test "
        "params tags notes",
        "validation threshold_from choice folds doubt seed note git model_version artifact "
        "rescores columns lower_is_positive labelled_by named classes_known output_options "
        "no_answer by_label label_alerts",
        by_label=_LABEL_DECISIONS,
        test=_DATA_SET,
        validation=_DATA_SET,
        choice=_CHOICE,
        folds=_FOLDS,
        git=_GIT,
        artifact=_ARTIFACT,
    ),
}
KINDS = tuple(_FORMS)
KIND_OF: dict[object, Any] = {form.build: kind for kind, form in _FORMS.items()}


def encode(event: events.Event, at: str, by: str) -> Json:
    """Return the JSON body of the entry that stores an event, stamped with a time and a user."""
    kind = KIND_OF[type(event)]
    stamps = {"kind": kind, "experiment": event.experiment, "at": at, "by": by}
    return _FORMS[kind].encode(event) | stamps


@dataclass(frozen=True)
class Entry:
    """One entry of the log's hash chain. `body` is the canonical JSON text that `digest` covers."""

    number: int
    body: str
    digest: str
    # The Postgres login that inserted the entry. The server sets it, so no digest covers it.
    login: str | None = None

    @cached_property
    def facts(self) -> Json:
        facts: Json = json.loads(self.body)
        return facts

    @cached_property
    def event(self) -> events.Event:
        facts = self.facts.copy()
        kind = facts.pop("kind")
        stamps = {key: facts.pop(key) for key in ("experiment", "at", "by")}
        stamps["login"] = self.login
        if kind not in _FORMS:
            raise UnknownFact(f"the kind `{kind}`")
        event: events.Event = _FORMS[kind].decode(facts, entry=self.number, **stamps)
        return event
