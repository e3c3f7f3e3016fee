"""`relabel`: correct a test set's labels, and measure every live run on the set again.

The slow work is done without a lock. All new entries are then appended in one transaction, so that
no run can be left on the old labels by choice.
"""

from dataclasses import replace
from typing import NamedTuple

from evallog.basics import values
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.terms import Terms
from evallog.basics.wording import quoted
from evallog.comparison.corrections import effects_on_ranking, left_uncorrected
from evallog.entries.events import Promotion, Relabelling, RunRecord, last_change
from evallog.errors import InputError
from evallog.evaluation.runs import identity_of, run_id_of
from evallog.inputs.corrections import correction_flags
from evallog.inputs.options import CORRECTION_OPTIONS, FileOptions
from evallog.operations.artifact import artifact_of
from evallog.operations.record import keep_files
from evallog.operations.relabel_effects import experiments_using, favour_of, leader_name
from evallog.operations.relabel_runs import Remeasured, remeasure, runs_on_set
from evallog.operations.reviewers import keeping_refusal, require_reviewer
from evallog.results import Relabelled, Run
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader
from evallog.store.writer import Writer


class RelabelOutcome(NamedTuple):
    """What `relabel` put on record: its entry, the new runs, and the aliases that followed them."""

    relabelling: Relabelling
    runs: list[tuple[RunRecord, Terms]]
    # By alias, the id of its new holder.
    aliases: dict[str, str]

    def result(self, runs: list[Run]) -> Relabelled:
        """Return the correction as the result that the user gets, with the given new runs."""
        entry = self.relabelling
        effects = effects_on_ranking(entry) if runs else []
        return Relabelled(
            experiment=entry.experiment,
            test_set_name=entry.test_set,
            changed=entry.changed,
            runs=runs,
            aliases=self.aliases,
            leader_before=entry.leader_before,
            leader_after=entry.leader_after,
            favour=entry.favour,
            unmeasured=entry.unmeasured,
            other_experiments=entry.other_experiments,
            notes=[*effects, *left_uncorrected(entry)],
        )


def relabel(
    database: Database, name: str, test_set: str, reason: str, options: FileOptions
) -> RelabelOutcome:
    """Correct a test set's labels, and replace each run in force on it by a newly measured run.

    Each new run keeps the threshold of the run that it replaces. If no label changes, nothing is
    appended to the log.
    """
    reason = values.filled(reason, option("reason"))
    _check_options(options)
    truth = str(options.truth) if isinstance(options.truth, str) else "LABELS_FILE"
    command = ["evallog", "relabel", name, "--test-set", test_set, "--truth", truth]
    command += [*correction_flags(options), "--reason", reason]
    while True:
        with keeping_refusal(database), database.read() as reader:
            require_reviewer(reader, name, "relabel", command)
            runs = runs_on_set(Experiment(reader, name), test_set)
        remeasured = remeasure(database, runs, options)
        with database.read() as reader:
            if not _still_fits(reader, test_set, runs, remeasured):
                continue
            relabelling = _describe(Experiment(reader, name), test_set, reason, runs, remeasured)
        if not remeasured.successors:
            column = remeasured.label_column
            inform(
                f"The {f'column {quoted(column)}' if column else 'file'} has the labels that the "
                "runs on this set have already; nothing was added."
            )
            return RelabelOutcome(relabelling, [], {})
        with keeping_refusal(database), database.write() as writer:
            require_reviewer(writer, name, "relabel", command)
            if _still_fits(writer, test_set, runs, remeasured):
                outcome = _commit(writer, relabelling, remeasured)
                break
        # A run came, went or was pruned meanwhile, so the loop measures the set's runs anew.
    for note in remeasured.notes:
        warn(note)
    return outcome


def _check_options(options: FileOptions) -> None:
    if options.truth is None:
        raise InputError(f"Give the corrected labels with {option('truth', Placeholder('FILE'))}.")
    for keyword in options.in_use:
        if keyword not in CORRECTION_OPTIONS:
            raise InputError(
                f"`relabel` changes only labels, and takes all else from the runs on record. Leave "
                f"out {option(keyword)}."
            )


def _describe(
    experiment: Experiment,
    test_set: str,
    reason: str,
    runs: list[RunRecord],
    remeasured: Remeasured,
) -> Relabelling:
    """Return the entry for a correction. It does not name the new runs, which have no ids yet."""
    successors = remeasured.successors
    unmeasured = {row["run"] for row in remeasured.unmeasured}
    key = experiment.ranking_key
    # The leader is that of the latest ranking on the set, and a part of the set is no such ranking.
    measurable = [run for run in runs if run.id not in unmeasured] or runs
    anchor = max(measurable, key=lambda run: (run.measurement.rows, run.first_entry))
    before = [run for run in runs if key(run) == key(anchor)]
    after = [successors.get(run.id, run) for run in before if run.id not in unmeasured]
    terms, names = experiment.terms_of(anchor), {run.data.name for run in runs}
    return Relabelling(
        experiment=experiment.name,
        test_set=test_set if test_set in names else anchor.data.name or test_set,
        reason=reason,
        changed=remeasured.changed,
        rows=round(anchor.measurement.rows),
        successors={},
        fingerprints={
            run.data.fingerprint: successors[run.id].data.fingerprint
            for run in runs
            if run.id in successors
        },
        leader_before=leader_name(before, before, terms),
        leader_after=leader_name(after, before, terms),
        favour=favour_of(experiment, before, remeasured),
        unmeasured=remeasured.unmeasured,
        other_experiments=experiments_using(experiment.reader, anchor),
    )


def _still_fits(
    reader: Reader, test_set: str, runs: list[RunRecord], remeasured: Remeasured
) -> bool:
    """Return whether the results that `relabel` computed without a lock are still valid.

    They are valid if the test set still has the same runs in force, and the scores of the runs that
    were measured again have not been pruned.
    """
    now = runs_on_set(Experiment(reader, runs[0].experiment), test_set)
    outputs = {str(run.data.outputs) for run in remeasured.successors.values()}
    return [run.id for run in now] == [run.id for run in runs] and (
        reader.kept_among(outputs) == outputs
    )


def _commit(writer: Writer, relabelling: Relabelling, remeasured: Remeasured) -> RelabelOutcome:
    """Append the correction, the runs on the corrected labels, and the moves of their aliases."""
    experiment = Experiment(writer, relabelling.experiment)
    held = experiment.promotions_in_force
    writer.keep(remeasured.packed)
    drafts, taken = {}, dict[str, int]()
    for old_id, run in remeasured.successors.items():
        run = keep_files(writer, {}, run)
        identity = identity_of(run, last_change(experiment.plans[: run.plan_version]).version)
        taken[identity] = taken.get(identity, len(writer.twins(identity)) - 1) + 1
        old = writer.run(old_id)
        assert old
        run = run.with_decision(artifact=artifact_of(writer, old))
        drafts[old_id] = replace(run, identity=identity, id=run_id_of(identity, taken[identity]))
    successors = {old_id: run.id for old_id, run in drafts.items()}
    relabelling = writer.append(replace(relabelling, successors=successors))
    runs = [writer.append(run) for run in drafts.values()]
    aliases = {}
    for alias, promotion in held.items():
        if promotion.run_id in successors:
            aliases[alias] = successors[promotion.run_id]
            moved = Promotion(
                experiment=experiment.name,
                alias=alias,
                run_id=aliases[alias],
                previous_run_id=promotion.run_id,
                reason=f"The labels were corrected: {relabelling.reason}",
                comparison=None,
                relabelled=True,
            )
            writer.append(moved)
    return RelabelOutcome(relabelling, [(run, experiment.terms_of(run)) for run in runs], aliases)
