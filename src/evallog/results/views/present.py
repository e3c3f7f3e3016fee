"""Picks the view for each kind of result, to show it as a sentence, as blocks or as a table."""

from collections.abc import Iterable
from typing import Any

from evallog import results
from evallog.basics.blocks import Block, Text
from evallog.basics.render import flattened, notebook_html
from evallog.basics.render import markdown as markdown
from evallog.basics.values import Json
from evallog.basics.wording import counted, metric_name, quoted, rate
from evallog.results.views import maintenance
from evallog.results.views.approval import approved_blocks, approved_sentence
from evallog.results.views.audit import audit_blocks, audit_table_blocks
from evallog.results.views.comparison import comparison_blocks
from evallog.results.views.copying import copy_blocks, copy_sentence
from evallog.results.views.corrections import relabelled_blocks, relabelled_sentence
from evallog.results.views.diff import diff_blocks
from evallog.results.views.labels import common_beta_of
from evallog.results.views.observation import observation_blocks
from evallog.results.views.phrases import artifact_text
from evallog.results.views.plan import plan_blocks
from evallog.results.views.promotion import promotion_blocks, promotion_sentence
from evallog.results.views.run import run_blocks
from evallog.results.views.sample import sampled_blocks, sampled_sentence
from evallog.results.views.size import size_blocks, size_sentence
from evallog.results.views.status import status_blocks
from evallog.results.views.submission import revealed_blocks, submitted_blocks
from evallog.results.views.wrong_rows import (
    wrong_rows_blocks,
    wrong_rows_sentence,
    wrong_rows_table,
)

# The attribute that holds the rows of each result's main table. Any other result is a single row.
_MAIN_TABLES = {
    results.Plan: "versions",
    results.Comparison: "models",
    results.Audit: "findings",
    results.Verification: "problems",
    results.Imported: "rows",
    results.Status: "experiments",
    results.Sampled: "strata",
}


def table(result: results.Result) -> list[Json]:
    """Return the main table of a result as flat rows, for a CSV file or a DataFrame."""
    if isinstance(result, results.Relabelled | results.Revealed | results.Copied):
        return [flattened(run._flat_row()) for run in result.runs]
    if isinstance(result, results.WrongRows):
        return wrong_rows_table(result)
    if isinstance(result, results.Diff):
        metrics = {f"metrics.{name}": pair for name, pair in result.metrics.items()}
        pairs = (result.changed | metrics | result.totals).items()
        return [flattened({"field": key, "a": a, "b": b}) for key, (a, b) in pairs]
    key = _MAIN_TABLES.get(type(result))
    rows: Any = getattr(result, key) if key else [result._flat_row()]
    return list(map(flattened, rows))


def html(result: results.Result) -> str:
    """Return a result as HTML for a notebook."""
    shown = audit_table_blocks(result) if isinstance(result, results.Audit) else blocks(result)
    return notebook_html(shown)


def blocks(result: results.Result, *, notes: bool = True) -> Iterable[Block]:
    """Return the blocks of text in which a result is shown, with or without its notes."""
    match result:
        case results.Plan():
            return plan_blocks(result)
        case results.Run():
            return run_blocks(result, notes=notes)
        case results.Comparison():
            return comparison_blocks(result)
        case results.Audit():
            return audit_blocks(result)
        case results.Verification():
            return maintenance.verification_blocks(result)
        case results.Observation():
            return observation_blocks(result)
        case results.Imported():
            return maintenance.import_blocks(result)
        case results.Copied():
            return copy_blocks(result)
        case results.Status():
            return status_blocks(result)
        case results.Diff():
            return diff_blocks(result)
        case results.WrongRows():
            return wrong_rows_blocks(result)
        case results.Size():
            return size_blocks(result)
        case results.Submitted():
            return submitted_blocks(result, notes=notes)
        case results.Sampled():
            return sampled_blocks(result)
        case results.Revealed():
            return revealed_blocks(result, notes=notes)
        case results.Approved():
            return approved_blocks(result)
        case results.Promoted():
            return promotion_blocks(result)
        case results.Waived():
            return [Text(sentence(result)), *(Text(note, "warning") for note in result.notes)]
        case results.Relabelled():
            return relabelled_blocks(result)
    return [Text(sentence(result))]


def sentence(result: results.Result) -> str:
    """Return a short summary of a result, which is also all that the simplest results show."""
    match result:
        case results.Plan():
            return f"{result.experiment}, version {result.version}"
        case results.Run():
            name = metric_name(result.metric, common_beta_of(result), macro=bool(result.labels))
            score = f"{name} {rate(result.metrics[result.metric])}"
            return f"{result.id}, {result.model} on {result.split} in {result.experiment}, {score}"
        case results.Comparison():
            return result.verdict
        case results.Audit():
            return counted(len(result.findings), "finding")
        case results.Verification():
            return counted(result.problem_count, "problem")
        case results.Observation():
            return f"of run {result.run}"
        case results.Status():
            needing = sum(bool(row["attention"]) for row in result.experiments)
            return f"{counted(len(result.experiments), 'experiment')}, {needing} needing attention"
        case results.Diff():
            return f"from run {result.a} to run {result.b}"
        case results.WrongRows():
            return wrong_rows_sentence(result)
        case results.Size():
            return size_sentence(result)
        case results.Attached():
            return f"Run {result.run} has the artifact {artifact_text(result.artifact)}."
        case results.ArtifactCheck():
            return maintenance.artifact_check_sentence(result)
        case results.Submitted():
            return f"{result.id}, {result.model} on {result.test_set_name} in {result.experiment}"
        case results.Sampled():
            return sampled_sentence(result)
        case results.Revealed():
            return f"{counted(len(result.runs), 'run')} on {result.test_set_name}"
        case results.Promoted():
            return promotion_sentence(result)
        case results.Approved():
            return approved_sentence(result)
        case results.AliasChange():
            return f"Cleared {result.experiment}@{result.alias}, which run {result.previous} held."
        case results.Relabelled():
            return relabelled_sentence(result)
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
            return maintenance.import_sentence(result)
        case results.Copied():
            return copy_sentence(result)
        case results.Pruned():
            return (
                f"Pruned the predictions of {counted(len(result.runs), 'run')}, freeing "
                f"{result.bytes / 1e6:,.2f} MB. Kept {counted(result.kept_for_aliases, 'run')} "
                "for aliases."
            )
        case results.Upgraded():
            return maintenance.upgrade_sentence(result)
    raise TypeError(type(result))
