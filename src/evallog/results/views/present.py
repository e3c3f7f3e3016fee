"""Each kind of result as one sentence, as blocks and as a table."""

from collections.abc import Iterable
from typing import Any

from evallog import results
from evallog.basics.blocks import Block, Text
from evallog.basics.render import flattened, notebook_html
from evallog.basics.render import markdown as markdown
from evallog.basics.values import Json
from evallog.basics.wording import counted, listed, quoted
from evallog.results.views import registry as registry_view
from evallog.results.views import tables as views
from evallog.results.views.audit import audit_table_blocks
from evallog.results.views.comparison import comparison_blocks
from evallog.results.views.observation import observation_blocks
from evallog.results.views.run import run_blocks

_MAIN_TABLES = {
    results.Plan: "versions",
    results.Comparison: "models",
    results.Audit: "findings",
    results.Verification: "problems",
    results.Imported: "rows",
    results.Status: "experiments",
}


def table(result: results.Result) -> list[Json]:
    if isinstance(result, results.Revealed):
        return [flattened(run._flat_row()) for run in result.runs]
    if isinstance(result, results.Diff):
        metrics = {f"metrics.{name}": pair for name, pair in result.metrics.items()}
        pairs = (result.changed | metrics | result.totals).items()
        return [flattened({"field": key, "a": a, "b": b}) for key, (a, b) in pairs]
    key = _MAIN_TABLES.get(type(result))
    rows: Any = getattr(result, key) if key else [result._flat_row()]
    return list(map(flattened, rows))


def html(result: results.Result) -> str:
    shown = audit_table_blocks(result) if isinstance(result, results.Audit) else blocks(result)
    return notebook_html(shown)


def blocks(result: results.Result, *, notes: bool = True) -> Iterable[Block]:
    match result:
        case results.Plan():
            return views.plan_blocks(result)
        case results.Run():
            return run_blocks(result, notes=notes)
        case results.Comparison():
            return comparison_blocks(result)
        case results.Audit():
            return [*views.findings_blocks(result.findings), views.audit_outcome(result)]
        case results.Verification():
            return views.verification_blocks(result)
        case results.Observation():
            return observation_blocks(result)
        case results.Imported():
            return [*views.import_blocks(result), Text(sentence(result), "strong")]
        case results.Status():
            return registry_view.status_blocks(result)
        case results.Diff():
            return registry_view.diff_blocks(result)
        case results.Submitted():
            return registry_view.submitted_blocks(result, notes=notes)
        case results.Revealed():
            return registry_view.revealed_blocks(result, notes=notes)
    return [Text(sentence(result))]


def sentence(result: results.Result) -> str:
    match result:
        case results.Plan():
            return f"{result.experiment}, version {result.version}"
        case results.Run():
            return f"{result.id}, {result.model} on {result.split} in {result.experiment}"
        case results.Comparison():
            return result.verdict
        case results.Audit():
            return counted(len(result.findings), "finding")
        case results.Verification():
            return counted(result.problem_count, "problem")
        case results.Observation():
            return f"of run {result.run}"
        case results.Status():
            needing = sum(bool(each["attention"]) for each in result.experiments)
            return f"{counted(len(result.experiments), 'experiment')}, {needing} needing attention"
        case results.Diff():
            return f"from run {result.a} to run {result.b}"
        case results.Attached():
            return f"Run {result.run} has the artifact {views.artifact_text(result.artifact)}."
        case results.ArtifactCheck():
            return registry_view.check_sentence(result)
        case results.Submitted():
            return f"{result.id}, {result.model} on {result.test_set_name} in {result.experiment}"
        case results.Revealed():
            return f"{counted(len(result.runs), 'run')} on {result.test_set_name}"
        case results.Promoted():
            apart = "The two were measured on different sets or terms."
            verdict = result.comparison["verdict"] if result.comparison else apart
            follows = f" It follows run {result.previous}. {verdict}" * bool(result.previous)
            return f"Run {result.run} holds {result.experiment}@{result.alias}.{follows}"
        case results.AliasChange():
            return f"Cleared {result.experiment}@{result.alias}, which run {result.previous} held."
        case results.Waived():
            subject = f"run {result.run}" if result.run else quoted(result.experiment)
            findings = counted(result.findings, "finding")
            return f"Waived {findings} of {result.rule} for {subject}. The audit still shows it."
        case results.Report():
            return f"Wrote the report on {result.experiment} to {result.file}"
        case results.Exported():
            entries = counted(result.entries, "entry", "entries")
            return f"Exported {entries} to {result.file}.\nHead {result.head}"
        case results.ImportedLog():
            added = counted(result.added, "entry", "entries")
            return f"Added {added}; the log has {result.entries:,}.\nHead {result.head}"
        case results.Imported():
            others = {
                "already on record": result.present,
                "refused": result.refused,
                "skipped": result.skipped,
            }
            rest = listed(f"{number:,} {words}" for words, number in others.items() if number)
            what = f"{counted(result.added, 'run')} to {result.experiment} from {result.source}"
            what += f"; {rest}" if rest else ""
            return f"Would add {what}. Nothing was written." if result.dry_run else f"Added {what}."
        case results.Pruned():
            return (
                f"Pruned the predictions of {counted(len(result.runs), 'run')}, freeing "
                f"{result.bytes / 1e6:,.2f} MB. Kept {counted(result.kept_for_aliases, 'run')} "
                "for aliases."
            )
        case results.Upgraded(before=None):
            return f"Created a new log at {result.database}"
        case results.Upgraded() if result.before == result.to:
            return f"{result.database} is up to date (schema {result.to})."
        case results.Upgraded():
            return f"Upgraded {result.database} from schema {result.before} to {result.to}."
    raise TypeError(type(result))
