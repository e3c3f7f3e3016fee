"""Makes the rows of `history`: an experiment's entries in order, with each change of leader."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from evallog.basics.terms import stated_terms
from evallog.basics.values import change_text, plain, setting_text
from evallog.basics.wording import (
    amount,
    by_weight,
    counted,
    listed,
    plan_metric_name,
    rate,
)
from evallog.comparison.candidates import Candidate
from evallog.comparison.corrections import effects_on_ranking
from evallog.comparison.labels import candidate_names
from evallog.entries import events
from evallog.entries.base import review_changes
from evallog.entries.codec import KIND_OF
from evallog.entries.events import Event, PlanVersion, RunRecord
from evallog.results.shapes import HistoryRow
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader
from evallog.store.registry import runs_by_id

# A judgement: so many runs in a row read better as one line.
_FOLD_FROM = 3


def history(reader: Reader, name: str) -> list[HistoryRow]:
    """Return a row for each thing that happened in an experiment, oldest first.

    An experiment that has no plan yet can have only rows for commands that were refused.
    """
    others = reader.other_events(name)
    if others and not reader.plans(name):
        return [_event_row(event, {}) for event in others]
    return story(Experiment(reader, name), others)


def story(experiment: Experiment, others: list[Event]) -> list[HistoryRow]:
    """Return a row for each of an experiment's plans, runs and other entries, oldest first."""
    runs = {run.id: run for run in experiment.runs}
    rows = [_plan_row(plan, experiment) for plan in experiment.plans]
    rows += [_run_row(run, experiment) for run in experiment.runs]
    rows += [_event_row(event, runs) for event in others]
    return list(_with_leaders(sorted(rows, key=lambda row: row["entry"]), experiment, runs))


def story_of_run(experiment: Experiment, run: RunRecord) -> list[HistoryRow]:
    """Return a row for each thing that was done to a run after it was recorded, oldest first.

    The rows include those of the runs that it supersedes. Of the model's observations, they include
    only the retracted ones, which are shown nowhere else beside the run.
    """
    retracted = experiment.observation_retractions
    # Finding the model's other runs reads a whole sweep, so it is done only if it can matter.
    measurements = experiment.measurements_of(run) if retracted else []
    same_model = {run_id for other in (run, *measurements) for run_id in other.ids}

    def concerns_run(event: Event) -> bool:
        match event:
            case events.ObservedCounts():
                return event.id in retracted and event.run_id in same_model
            case events.ObservationRetraction():
                return event.run_id in same_model
            case events.Relabelling():
                return any(run_id in event.successors for run_id in run.ids)
        named = (getattr(event, field, None) for field in ("run_id", "previous_run_id", "against"))
        return any(run_id in run.ids for run_id in named)

    found = list(filter(concerns_run, experiment.reader.other_events(experiment.name)))
    runs = runs_by_id(experiment.reader, set(filter(None, map(_subject_id, found))))
    return [_event_row(event, runs) for event in found]


def folded(rows: Sequence[HistoryRow]) -> list[HistoryRow]:
    """Shorten a history: consecutive runs become one line, followed by who leads after them."""

    def stretch(row: HistoryRow) -> Hashable:
        kind = {"run": "run", "leader": "run", "submission": "submission"}.get(row["kind"])
        return row["experiment"], kind or row["entry"]

    lines = []
    for _, found in groupby(rows, stretch):
        alike = list(found)
        made = [row for row in alike if row["kind"] != "leader"]
        if len(made) < _FOLD_FROM:
            lines += alike
            continue
        entries = {row["entry"] for row in made}
        # A retraction just before them may have changed the leader too.
        lines += [row for row in alike if row["entry"] not in entries]
        leads = [row for row in alike if row["kind"] == "leader" and row["entry"] in entries]
        lines += [_as_one(made), *leads[-1:]]
    return lines


def _as_one(rows: Sequence[HistoryRow]) -> HistoryRow:
    models = dict.fromkeys(str(row["model"]) for row in rows)
    people = dict.fromkeys(row["by"] for row in rows)
    logins = dict.fromkeys(row["login"] for row in rows if row["login"])
    first, last = rows[0]["at"][:10], rows[-1]["at"][:10]
    since = "" if first == last else f", since {first}"
    return {
        **rows[-1],
        "by": listed(people, 3),
        "login": listed(logins, 3) or None,
        "summary": f"{counted(len(rows), rows[0]['kind'])} of {listed(models, 6)}{since}.",
        "reason": None,
        "run": None,
    }


def _row(
    event: Event, summary: str, reason: str | None, run: RunRecord | None = None
) -> HistoryRow:
    return HistoryRow(
        kind=KIND_OF[type(event)],
        at=event.at,
        by=event.by,
        summary=summary,
        reason=reason,
        model=run.model if run else getattr(event, "model", None),
        run=run.id if run else None,
        entry=event.entry,
        experiment=event.experiment,
        login=event.login,
    )


def _plan_row(plan: PlanVersion, experiment: Experiment) -> HistoryRow:
    if plan.version == 1:
        shown = stated_terms(vars(plan.terms))
        shown |= {name: new for name, (_, new) in review_changes(None, plan).items()}
    else:
        before = experiment.plans[plan.version - 2]
        changes = plan.terms.changes_from(before.terms) | review_changes(before, plan)
        shown = {name: change_text(*change) for name, change in changes.items()}
    terms = (
        ", ".join(f"{name} {setting_text(value)}" for name, value in shown.items()) or "reworded"
    )
    reason = plan.amendment or plan.rationale
    return _row(plan, f"Version {plan.version} ({terms}): {reason}", reason)


def _named(event: RunRecord | events.Submission) -> str:
    seed = "" if event.seed is None else f"seed {event.seed}"
    return " ".join(filter(None, [event.model, event.model_version, seed]))


def _run_row(run: RunRecord, experiment: Experiment) -> HistoryRow:
    terms, metrics = experiment.terms_of(run), run.metrics
    how = [run.id, run.evidence]
    if run.blind:
        how.append("blind")
    if run.rescores:
        how.append(f"rescoring {run.rescores}")
    if run.retuned_from:
        how.append(f"retuned from {run.retuned_from}")
    if run.corrects:
        how.append(f"superseding {run.corrects.ids[-1]}")
    original = f", first recorded {run.made_at[:10]}" if run.origin and run.made_at else ""
    summary = (
        f"{_named(run)} on {_split_of(run)} ({', '.join(how)}{original}): "
        f"{plan_metric_name(terms)} {rate(metrics[terms.metric])}, precision "
        f"{rate(metrics['precision'])}, recall {rate(metrics['recall'])}, "
        f"{amount(run.totals.alerts)} alerts, support {amount(run.totals.support)}"
        f"{by_weight(run.weighted)}."
    )
    return _row(run, summary, run.note, run)


def _subject_id(event: Event) -> str:
    """Return the id of the run that an entry is about, or "" if it is about none."""
    return getattr(event, "run_id", None) or getattr(event, "previous_run_id", None) or ""


def _event_row(event: Event, runs: dict[str, RunRecord]) -> HistoryRow:
    run = runs.get(_subject_id(event))
    what, reason = _what_and_why(event, f"{run.model_name} ({run.id})" if run else "the experiment")
    row = _row(event, f"{what}: {reason}" if reason else f"{what}.", reason or None, run)
    if isinstance(event, events.SavedComparison | events.Promotion):
        row["comparison"] = event.comparison
    if isinstance(event, events.ObservationRetraction):
        row["kind"] = "retraction"
    if isinstance(event, events.Relabelling):
        # The user's reason ends the summary, and may lack a full stop.
        row["summary"] = " ".join(
            [row["summary"].removesuffix(".") + ".", *effects_on_ranking(event)]
        )
    return row


def _what_and_why(event: Event, subject: str) -> tuple[str, str | None]:
    """Return what an entry did, in words, and the reason or note that came with the entry."""
    match event:
        case events.Refusal(action="promote"):
            # What follows the first line is a command to copy.
            cause = event.message.partition("cannot be promoted: ")[2] or event.message
            cause = re.split(r"(?<=\.) (?=`|See |To |Test it|Measure |Ask )|\n", cause)[0]
            return f"Refused promote of {subject} ({event.code})", cause
        case events.Refusal(run_id=str(), code="not-a-reviewer"):
            return f"Refused {event.action} of {subject}: {event.code}", None
        case events.Refusal(threshold_source=source):
            model = f" of {event.model}" if event.model else ""
            details = f" (β {plain(event.beta)}, threshold source {source})" if source else ""
            return f"Refused {event.action}{model}{details}: {event.code}", None
        case events.Retraction():
            return f"Retracted {subject}", event.reason
        case events.ObservationRetraction():
            return f"Retracted observation {event.observation_id} of {subject}", event.reason
        case events.Relabelling():
            labels = counted(event.changed, "label")
            return f"Corrected {labels} of the {event.rows:,} in {event.test_set}", event.reason
        case events.Promotion(relabelled=True):
            return f"The alias {event.alias} followed its model to {subject}", None
        case events.SavedComparison():
            return f"{event.verdict} Saved", event.note
        case events.Promotion(previous_run_id=previous):
            after = f", after {previous}" if previous else ""
            return f"Promoted {subject} to {event.alias}{after}", event.reason
        case events.Approval():
            return f"Approved {subject}", event.reason
        case events.Demotion():
            return f"Cleared {event.alias}, which {subject} held", event.reason
        case events.ObservedCounts():
            known = event.counts | {"audited": event.audited, "found there": event.audit_found}
            counts = (f"{amount(n)} {name}" for name, n in known.items() if n is not None)
            return f"Observed {subject}, as {event.id}: {', '.join(counts)}", event.note
        case events.Waiver():
            return f"Waived {event.rule} for {subject}", event.reason
        case events.Attachment(artifact=artifact):
            return f"Attached {artifact['uri']} ({artifact['sha256'][:12]}) to {subject}", None
        case events.Submission():
            alerts = "" if event.alerts is None else f", {counted(event.alerts, 'alert')}"
            what = f"{_named(event)} ({event.id}) on {event.test.name}"
            return f"Submitted {what}, {counted(event.rows, 'row')}{alerts}", event.note
        case events.Sample():
            drawn = f"{event.labels:,} of its {counted(event.rows, 'row')}"
            return (
                f"Sampled the set {event.test_set}, so that {drawn} are drawn for labelling",
                None,
            )
        case events.Inspection(against=other):
            against = f", against {other}" if other else ""
            return f"Read the {event.split} rows of {subject}{against}", None
        case events.Description(texts=texts):
            written = (f"{key}: {text or '(removed)'}" for key, text in texts.items())
            return "Described the experiment", "; ".join(written)
        case events.Prune():
            return f"Pruned {counted(len(event.digests), 'file')} of kept predictions", None
    raise TypeError(type(event))


class _Race:
    """Tracks the leader among runs that may be ranked together, as runs come and are retracted."""

    def __init__(self) -> None:
        self._runs: dict[Hashable, dict[int | None, list[RunRecord]]] = defaultdict(dict)
        self._eligible: dict[Hashable, Candidate] = {}
        self.leader: Candidate | None = None

    def update(self, run: RunRecord, experiment: Experiment, *, retracted: bool) -> None:
        by_seed = self._runs[run.candidate]
        same_seed = by_seed.setdefault(run.seed, [])
        if retracted:
            same_seed.remove(run)
        else:
            same_seed.append(run)
        runs = [of_seed[-1] for of_seed in by_seed.values() if of_seed]
        candidate = Candidate(run.model, runs, experiment.terms_of(run))
        previous = self._eligible.pop(run.candidate, None)
        if runs and not candidate.missed_floors and candidate.value is not None:
            self._eligible[run.candidate] = candidate
        if previous is not None and previous is self.leader:
            # Reversed, so that the leader keeps its place in a tie.
            self.leader = max(
                reversed(self._eligible.values()), key=lambda other: other.merit, default=None
            )
        elif run.candidate in self._eligible and (
            not self.leader or candidate.merit > self.leader.merit
        ):
            self.leader = candidate


def _split_of(run: RunRecord) -> str:
    return "cross-validation" if run.cross_validated else run.split


def _with_leaders(
    items: list[HistoryRow], experiment: Experiment, runs: dict[str, RunRecord]
) -> Iterator[HistoryRow]:
    """Yield the rows of a history, adding a row after each entry that changed the leader."""
    distinct = list({run.candidate: run for run in experiment.runs}.values())
    names = dict(zip((run.candidate for run in distinct), candidate_names(distinct), strict=True))
    races: dict[Hashable, _Race] = defaultdict(_Race)
    retractions = {retraction.entry for retraction in experiment.retractions.values()}
    for item in items:
        yield item
        if item["kind"] != "run" and item["entry"] not in retractions:
            continue
        run = runs[str(item["run"])]
        race = races[experiment.ranking_key(run)]
        if run.corrects and item["kind"] == "run":
            # The row of the correction itself says whether the leader changed.
            superseded = runs[run.corrects.ids[-1]]
            races[experiment.ranking_key(superseded)].update(superseded, experiment, retracted=True)
            race.update(run, experiment, retracted=False)
            continue
        before = race.leader and names[race.leader.runs[0].candidate]
        race.update(run, experiment, retracted=item["kind"] == "retraction")
        now = race.leader
        after = now and names[now.runs[0].candidate]
        if after == before:
            continue
        where = _split_of(run)
        summary = f"{before} no longer leads on {where}, and none other meets the floors."
        if now:
            score = f"{plan_metric_name(now.terms)} {rate(now.value)}"
            summary = (
                f"{after} takes the lead on {where}{f' from {before}' if before else ''}, "
                f"with {score}."
            )
        model = now.runs[0].model if now else run.model
        yield {
            **item,
            "kind": "leader",
            "summary": summary,
            "reason": None,
            "model": model,
            "run": None,
        }
