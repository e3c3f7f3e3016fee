"""The `prune` operation, which deletes kept predictions to save space. The runs stay on record.

Runs can share a file of predictions. A file is deleted only when every run that uses it, in any
experiment, is pruned and is not needed by an alias.
"""

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.terms import SPLITS
from evallog.entries.events import Prune
from evallog.results import Pruned
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader


def prune(database: Database, name: str, split: str | None, before: values.Moment | None) -> Pruned:
    """Delete the stored predictions of an experiment's runs, optionally by split and by age.

    Predictions that an alias needs, and files that other runs still use, are spared.
    """
    split = values.optional(values.choice, split, option("split"), SPLITS)
    name = values.experiment(name)
    cutoff = values.optional(values.moment, before, option("before"))
    with database.write() as writer:
        asked = [
            run
            for run in Experiment(writer, name).runs
            if run.kept and split in (None, run.split) and (not cutoff or run.at < cutoff)
        ]
        pruned, protected = writer.pruned_runs(), _runs_behind_aliases(writer)
        prunable = [run for run in asked if run.id not in protected]
        chosen = [run.id for run in prunable if run.id not in pruned]
        pruned = (pruned | set(chosen)) - protected
        uses = [*writer.uses(), *registry.submitted_files(writer)]
        still_used = {digest for run_id, digest in uses if run_id not in pruned}
        # Runs pruned earlier count too: an alias that has moved on may have held their files back.
        prunable_ids = {run.id for run in prunable}
        files = {digest for run_id, digest in uses if run_id in prunable_ids}
        digests = sorted((files & writer.needed_digests()) - still_used)
        sizes = writer.kept_sizes()
        freed = sum(sizes.get(digest, 0) for digest in digests)
        if chosen or digests:
            writer.append(Prune(experiment=name, runs=chosen, digests=digests, bytes=freed))
    database.give_back_space()
    held = len(asked) - len(prunable)
    return Pruned(experiment=name, runs=chosen, digests=digests, bytes=freed, kept_for_aliases=held)


def _runs_behind_aliases(reader: Reader) -> set[str]:
    """Return the ids of the runs whose stored predictions must not be pruned, because of an alias.

    To take an alias, a new model is compared with the run that has the alias now, or with the
    latest test of that run's model. Those two runs are needed, and so are their other seeds on the
    same rows.
    """
    protected: set[str] = set()
    for alias in reader.aliases():
        runs = reader.runs_of_model(alias["experiment"], alias["model"])
        holder = reader.run(alias["run"])
        measured = [
            run for run in runs if holder and (run.id == holder.id or run.rescores in holder.ids)
        ]
        measured.sort(key=lambda run: (run.first_entry, run.entry))
        held = {(run.candidate, run.data.fingerprint) for run in (measured[0], measured[-1])}
        protected |= {run.id for run in runs if (run.candidate, run.data.fingerprint) in held}
    return protected
