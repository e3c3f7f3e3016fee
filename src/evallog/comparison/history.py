"""An experiment's story in order, with each change of leader."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from evallog import events
from evallog.codec import KIND_OF
from evallog.comparison.candidates import Candidate
from evallog.comparison.labels import candidate_names
from evallog.events import Event, PlanVersion, RunRecord
from evallog.results.shapes import HistoryRow
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader
from evallog.terms import stated_terms
from evallog.values import plain
from evallog.wording import amount, by_weight, counted, metric_name, rate


def history(reader: Reader, name: str) -> list[HistoryRow]:
    others = reader.other_events(name)
    if others and not reader.plans(name):
        return [_event_row(event, {}) for event in others]
    return story(Experiment(reader, name), others)


def story(experiment: Experiment, others: list[Event]) -> list[HistoryRow]:
    runs = {run.id: run for run in experiment.runs}
    rows = [_plan_row(plan, experiment) for plan in experiment.plans]
    rows += [_run_row(run, experiment) for run in experiment.runs]
    rows += [_event_row(event, runs) for event in others]
    return list(_with_leaders(sorted(rows, key=lambda row: row["entry"]), experiment, runs))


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
    )


def _plan_row(plan: PlanVersion, experiment: Experiment) -> HistoryRow:
    if plan.version == 1:
        shown = stated_terms(vars(plan.terms))
    else:
        changes = plan.terms.changes_from(experiment.plans[plan.version - 2].terms)
        shown = {name: f"{plain(old)} → {plain(new)}" for name, (old, new) in changes.items()}
    terms = ", ".join(f"{name} {plain(value)}" for name, value in shown.items()) or "reworded"
    reason = plan.amendment or plan.rationale
    return _row(plan, f"Version {plan.version} ({terms}): {reason}", reason)


def _run_row(run: RunRecord, experiment: Experiment) -> HistoryRow:
    terms, metrics = experiment.terms_of(run), run.metrics
    seed = "" if run.seed is None else f" seed {run.seed}"
    original = f", first recorded {run.made_at[:10]}" if run.origin and run.made_at else ""
    summary = (
        f"{run.model}{seed} on {_split_of(run)} ({run.id}, {run.evidence}{original}): "
        f"{metric_name(terms.metric, terms.beta)} {rate(metrics[terms.metric])}, precision "
        f"{rate(metrics['precision'])}, recall {rate(metrics['recall'])}, "
        f"{amount(run.totals.alerts)} alerts, support {amount(run.totals.support)}"
        f"{by_weight(run.weighted)}."
    )
    return _row(run, summary, run.note, run)


def _event_row(event: Event, runs: dict[str, RunRecord]) -> HistoryRow:
    run = runs.get(getattr(event, "run_id", None) or getattr(event, "previous_run_id", ""))
    what, reason = _what_and_why(event, f"{run.model} ({run.id})" if run else "the experiment")
    row = _row(event, f"{what}: {reason}" if reason else f"{what}.", reason or None, run)
    if isinstance(event, events.SavedComparison | events.Promotion):
        row["comparison"] = event.comparison
    return row


def _what_and_why(event: Event, subject: str) -> tuple[str, str | None]:
    match event:
        case events.Refusal(threshold_source=source):
            model = f" of {event.model}" if event.model else ""
            details = f" (β {plain(event.beta)}, threshold source {source})" if source else ""
            return f"Refused {event.action}{model}{details}: {event.code}", None
        case events.Retraction():
            return f"Retracted {subject}", event.reason
        case events.SavedComparison():
            return f"{event.verdict} Saved", event.note
        case events.Promotion(previous_run_id=previous):
            after = f", after {previous}" if previous else ""
            return f"Promoted {subject} to {event.alias}{after}", event.reason
        case events.Demotion():
            return f"Cleared {event.alias}, which {subject} held", event.reason
        case events.ObservedCounts():
            counts = (f"{amount(n)} {name}" for name, n in event.counts.items() if n is not None)
            return f"Observed {subject}: {', '.join(counts)}", event.note
        case events.Waiver():
            return f"Waived {event.rule} for {subject}", event.reason
        case events.Prune():
            return f"Pruned {counted(len(event.digests), 'file')} of kept predictions", None
    raise TypeError(type(event))


class _Race:
    """The standing among runs that may be ranked together, kept up run by run."""

    def __init__(self) -> None:
        self._runs: dict[Hashable, dict[int | None, list[RunRecord]]] = defaultdict(dict)
        self._eligible: dict[Hashable, Candidate] = {}
        self.leader: Candidate | None = None

    def update(self, run: RunRecord, experiment: Experiment, *, retracted: bool) -> None:
        by_seed = self._runs[run.candidate]
        same_seed = by_seed.setdefault(run.seed, [])
        (same_seed.remove if retracted else same_seed.append)(run)
        runs = [each[-1] for each in by_seed.values() if each]
        candidate = Candidate(run.model, runs, experiment.terms_of(run))
        previous = self._eligible.pop(run.candidate, None)
        if runs and not candidate.missed_floors and candidate.value is not None:
            self._eligible[run.candidate] = candidate
        if previous is not None and previous is self.leader:
            # Reversed, so that the leader keeps its place in a tie.
            self.leader = max(
                reversed(self._eligible.values()), key=lambda c: c.merit, default=None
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
    distinct = list({run.candidate: run for run in experiment.runs}.values())
    names = dict(zip((run.candidate for run in distinct), candidate_names(distinct), strict=True))
    races: dict[Hashable, _Race] = defaultdict(_Race)
    for item in items:
        yield item
        if item["kind"] not in ("run", "retraction"):
            continue
        run = runs[str(item["run"])]
        race = races[experiment.ranking_key(run)]
        before = race.leader and names[race.leader.runs[0].candidate]
        race.update(run, experiment, retracted=item["kind"] == "retraction")
        now = race.leader
        after = now and names[now.runs[0].candidate]
        if after == before:
            continue
        where = _split_of(run)
        summary = f"{before} no longer leads on {where}, and none other meets the floors."
        if now:
            score = f"{metric_name(now.terms.metric, now.terms.beta)} {rate(now.value)}"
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
