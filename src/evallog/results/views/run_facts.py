"""The named facts beneath a run's scores: its threshold, floors, forecast and provenance."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from evallog.basics.values import Json, plain, several
from evallog.basics.wording import (
    amount,
    by_weight,
    counted,
    exact,
    listed,
    metric_name,
    percent,
    quoted,
    rate,
)
from evallog.results import Run
from evallog.results.shapes import Deployment
from evallog.results.views import labels
from evallog.results.views.approval import approvals_text
from evallog.results.views.phrases import (
    ASSUMPTION,
    FEW_NAMES,
    artifact_text,
    settings_text,
    threshold_text,
    when,
)

# A judgement: ten digits identify a commit even in a large repository.
_SHORT_COMMIT = 10
# Judgements: an end of a range of thresholds has at least so many digits, and rounding takes at
# most this share off the range. Every float is exact with 17 digits.
_RANGE_DIGITS, _MOST_RANGE_LOST = range(4, 17), 0.001


def run_facts(run: Run) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each fact that applies to a run."""
    yield "Threshold", _threshold(run)
    if run.labels and (of_labels := labels.floors_text(run)):
        yield "Floors", of_labels
    elif run.floors:
        yield "Floors", _floors(run)
    if run.deployment:
        yield "Deployed", _forecast(run, run.deployment)
    yield "Plan", f"version {run.plan_version}, β {run.beta:g}: {run.beta_rationale}"
    yield from _provenance(run)
    yield "Revealed" if run.submission else "Recorded", _recorded(run)


def _threshold(run: Run) -> str:
    """Give a run's threshold, say where it came from, and say whether evallog verified that."""
    choice = run.threshold_choice
    value = threshold_text(run.threshold, run.lower_is_positive)
    if run.labels:
        text = labels.thresholds_text(run)
    elif run.evidence == "declared":
        text = f"{value}, declared as {run.threshold_source}; evallog has only the user's word"
    elif choice is None:
        text = "the class with the highest score, taken by evallog (verified)"
    elif run.cross_validation:
        text = (
            f"{value}, chosen on all out-of-fold scores (verified); each fold is judged at one "
            "chosen on the other folds"
        )
    else:
        positive = "incident" if run.unit == "incident" else "positive"
        within = " within the floors" if run.floors and choice["floors_feasible"] else ""
        text = (
            f"{value}, chosen on validation (verified): the best "
            f"{metric_name(run.metric, run.beta)}{within}, {rate(choice['value'])} on "
            f"{counted(choice['support'], positive)}{by_weight(choice['weighted'])}"
        )
    return f"{text}; frozen from run {run.threshold_from}" if run.threshold_from else text


def _floors(run: Run) -> str:
    """Say whether a run meets its plan's floors, and which thresholds meet them on validation."""
    floors = ", ".join(f"{name} {plain(bound)}" for name, bound in run.floors.items())
    text = f"{'met' if run.floors_met else 'MISSED'} on {run.split} ({floors})"
    if run.threshold_choice is None:
        return text
    feasible = run.threshold_choice["feasible_range"]
    if feasible is None:
        return f"{text}; no validation threshold meets them"
    low, high = (
        _rounded_inwards(feasible["low"], feasible["high"], run.threshold),
        _rounded_inwards(feasible["high"], feasible["low"], run.threshold),
    )
    which = "thresholds" if feasible["unbroken"] else "some thresholds"
    return f"{text}; on validation, {which} from {exact(low)} to {exact(high)} meet them"


def _rounded_inwards(end: float, other_end: float, threshold: float | None) -> float:
    """Round one end of a range of thresholds inwards for display, without excluding the run's
    threshold.
    """
    rounding = ROUND_CEILING if end < other_end else ROUND_FLOOR
    for digits in _RANGE_DIGITS:
        short = float(Context(digits, rounding).create_decimal(repr(end)))
        passes = threshold is not None and min(end, short) <= threshold <= max(end, short)
        if not passes and abs(short - end) <= _MOST_RANGE_LOST * abs(other_end - end):
            return short
    return end


def _forecast(run: Run, forecast: Deployment) -> str:
    """Say what a run is expected to do in service, at the prevalence that its plan states."""
    text = (
        f"at a prevalence of {percent(forecast['prevalence'])}, "
        f"precision {rate(forecast['precision'])}"
    )
    if run.minority_class is not None:
        text = f"for {quoted(run.minority_class)} against the rest, {text}"
    per_day = {
        "{} alerts": forecast["alerts_per_day"],
        "{} misses": forecast["missed_per_day"],
        "a cost of {}": forecast["cost_per_day"],
    }
    if daily := [form.format(amount(size)) for form, size in per_day.items() if size is not None]:
        text += f"; a day, {', '.join(daily)}"
    if run.forecast_warning:
        return f"{run.forecast_warning} The forecast was, {text}."
    return f"{text}. {ASSUMPTION}"


def _provenance(run: Run) -> Iterator[tuple[str, str]]:
    """Yield the facts that say which model a run measured, and on which data."""
    if run.params:
        yield "Params", settings_text(run.params)
    if run.tags:
        yield "Tags", settings_text(run.tags)
    if run.note:
        yield "Note", run.note
    if run.aliases:
        yield "Aliases", ", ".join(run.aliases)
    if run.approvals or run.approval_note:
        yield "Approved", approvals_text(run.approvals, run.approval_note)
    if run.artifact:
        yield "Artifact", artifact_text(run.artifact)
    if run.retuned_from:
        yield "Retuned", f"the model of run {run.retuned_from}, at a new threshold"
    if run.supersedes:
        yield "Supersedes", f"run {run.supersedes}, whose labels were corrected"
    if run.rescores:
        yield "Rescores", f"run {run.rescores}, on a later test set"
    if run.test_set or run.test_set_name:
        yield "Test set", " ".join(filter(None, [run.test_set, run.test_set_name]))
    if run.columns:
        yield "Columns", _columns(run.columns)
    if submission := run.submission:
        order = "blind: before the log had" if run.blind else "NOT blind: the log already had"
        yield (
            "Submitted",
            f"{when(submission['at'])} by {submission['by']}; {order} these rows' labels",
        )
    if run.dropped_rows:
        yield "Dropped", counted(run.dropped_rows, "incomplete row")
    if origin := run.origin:
        made = f" (made {when(origin['at'])})" if origin["at"] else ""
        if origin.get("key") == "copy":
            yield "Copied", f"from run {origin['id']} of {origin['by']} in {origin['source']}{made}"
        else:
            yield "Imported", f"from {origin['source']}{made}"


def _columns(columns: Json) -> str:
    """Say which columns of the user's files were read for each role, as in label 'y'."""
    roles = []
    for role, given in columns.items():
        names = several(given.values() if isinstance(given, dict) else given)
        roles.append(f"{role.replace('_', ' ')} {listed(map(quoted, names), FEW_NAMES)}")
    return "; ".join(roles)


def _recorded(run: Run) -> str:
    text = f"{when(run.recorded_at)} by {run.recorded_by}"
    if run.login not in (None, run.recorded_by):
        text += f" (login {run.login})"
    if run.git and run.git["commit"]:
        text += f", at commit {run.git['commit'][:_SHORT_COMMIT]}"
        if run.git["dirty"]:
            text += " with changes"
    return text
