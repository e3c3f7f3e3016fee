"""An experiment's story in order, with each change of leader."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from evallog.comparison.field import Candidate, Ledger, candidate_names
from evallog.records import Entry, Json, PlanVersion, RunRecord
from evallog.store.derive import KINDS as ENTRY_KINDS
from evallog.store.reader import Reader
from evallog.values import plain
from evallog.wording import amount, by_weight, counted, metric_name, rate

KINDS = (*ENTRY_KINDS, "leader")
COLUMNS = ("kind", "at", "by", "summary", "reason", "model", "run", "entry")


def history(reader: Reader, experiment: str) -> list[Json]:
    others = reader.events(
        experiment, *(kind for kind in ENTRY_KINDS if kind not in ("plan", "run"))
    )
    if others and not reader.plans(experiment):
        return [_event_item(entry, {}) for entry in others]
    ledger = Ledger.load(reader, experiment)
    runs = {run.id: run for run in ledger.runs}
    items = [_plan_item(plan, ledger) for plan in ledger.plans]
    items += [_run_item(run, ledger) for run in ledger.runs]
    items += [_event_item(entry, runs) for entry in others]
    items.sort(key=lambda item: item["entry"])
    return list(_with_leaders(items, ledger, runs))


def _item(kind: str, source: PlanVersion | RunRecord, summary: str, **more: object) -> Json:
    stamps = {"kind": kind, "at": source.at, "by": source.by, "entry": source.entry}
    return dict.fromkeys(COLUMNS) | stamps | {"summary": summary, **more}


def _plan_item(plan: PlanVersion, ledger: Ledger) -> Json:
    if plan.version == 1:
        shown = {
            name: value
            for name, value in vars(plan.terms).items()
            if value is not None and value is not False
        }
    else:
        changes = plan.terms.changes_from(ledger.plans[plan.version - 2].terms)
        shown = {name: f"{plain(old)} → {plain(new)}" for name, (old, new) in changes.items()}
    terms = ", ".join(f"{name} {plain(value)}" for name, value in shown.items()) or "reworded"
    reason = plan.amendment or plan.rationale
    return _item("plan", plan, f"Version {plan.version} ({terms}): {reason}", reason=reason)


def _run_item(run: RunRecord, ledger: Ledger) -> Json:
    terms, metrics = ledger.plan_of(run).terms, run.metrics
    seed = "" if run.seed is None else f" seed {run.seed}"
    original = (
        f", first recorded {run.origin['at'][:10]}" if run.origin and run.origin.get("at") else ""
    )
    summary = (
        f"{run.model}{seed} on {run.split} ({run.id}, {run.evidence}{original}): "
        f"{metric_name(terms.metric, terms.beta)} {rate(metrics[terms.metric])}, precision "
        f"{rate(metrics['precision'])}, recall {rate(metrics['recall'])}, "
        f"{amount(run.totals['alerts'])} alerts, support {amount(run.totals['support'])}"
        f"{by_weight(run.weighted)}."
    )
    return _item("run", run, summary, model=run.model, run=run.id, reason=run.note)


def _event_item(entry: Entry, runs: dict[str, RunRecord]) -> Json:
    facts = entry.facts
    run = runs.get(facts.get("run_id") or facts.get("previous_run_id") or "")
    reason = facts.get("reason") or facts.get("note")
    what = _what_happened(entry.kind, facts, f"{run.model} ({run.id})" if run else "the experiment")
    return {
        "kind": entry.kind,
        "at": facts["at"],
        "by": facts["by"],
        "summary": f"{what}: {reason}" if reason else f"{what}.",
        "reason": reason,
        "model": run.model if run else facts.get("model"),
        "run": run and run.id,
        "entry": entry.number,
    } | ({"comparison": facts["comparison"]} if "comparison" in facts else {})


def _what_happened(kind: str, facts: Json, subject: str) -> str:
    match kind:
        case "refusal":
            model = f" of {facts['model']}" if facts.get("model") else ""
            source = facts.get("threshold_source")
            details = f" (β {plain(facts['beta'])}, threshold source {source})" if source else ""
            return f"Refused {facts['action']}{model}{details}: {facts['code']}"
        case "retraction":
            return f"Retracted {subject}"
        case "comparison":
            return f"{facts['verdict']} Saved"
        case "promotion":
            previous = facts["previous_run_id"]
            return (
                f"Promoted {subject} to {facts['alias']}{f', after {previous}' if previous else ''}"
            )
        case "demotion":
            return f"Cleared {facts['alias']}, which {subject} held"
        case "observation":
            names = ("events", "alerts", "confirmed", "missed", "days")
            counts = (f"{amount(facts[n])} {n}" for n in names if facts.get(n) is not None)
            return f"Observed {subject}: {', '.join(counts)}"
        case "waiver":
            return f"Waived {facts['rule']} for {subject}"
    return f"Pruned {counted(len(facts['digests']), 'file')} of kept predictions"


class _Race:
    """The standing among runs that may be ranked together, kept up run by run."""

    def __init__(self) -> None:
        self._runs: dict[Hashable, dict[int | None, list[RunRecord]]] = defaultdict(dict)
        self._eligible: dict[Hashable, Candidate] = {}
        self.leader: Candidate | None = None

    def update(self, run: RunRecord, ledger: Ledger, *, retracted: bool) -> None:
        by_seed = self._runs[run.candidate]
        same_seed = by_seed.setdefault(run.seed, [])
        (same_seed.remove if retracted else same_seed.append)(run)
        runs = [each[-1] for each in by_seed.values() if each]
        candidate = Candidate(run.model, runs, ledger.plan_of(run).terms)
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


def _with_leaders(items: list[Json], ledger: Ledger, runs: dict[str, RunRecord]) -> Iterator[Json]:
    distinct = list({run.candidate: run for run in ledger.runs}.values())
    names = dict(zip((run.candidate for run in distinct), candidate_names(distinct), strict=True))
    races: dict[Hashable, _Race] = defaultdict(_Race)
    for item in items:
        yield item
        if item["kind"] not in ("run", "retraction"):
            continue
        run = runs[item["run"]]
        race = races[ledger.alike(run)]
        before = race.leader and names[race.leader.runs[0].candidate]
        race.update(run, ledger, retracted=item["kind"] == "retraction")
        now = race.leader
        after = now and names[now.runs[0].candidate]
        if after == before:
            continue
        summary = f"{before} no longer leads on {run.split}, and none other meets the floors."
        if now:
            score = f"{metric_name(now.terms.metric, now.terms.beta)} {rate(now.value)}"
            summary = (
                f"{after} takes the lead on {run.split}{f' from {before}' if before else ''}, "
                f"with {score}."
            )
        model = now.runs[0].model if now else run.model
        yield item | {
            "kind": "leader",
            "summary": summary,
            "reason": None,
            "model": model,
            "run": None,
        }
