"""`prune`: a file goes once every run that uses it, anywhere, is pruned and serves no alias."""

from evallog.basics import values
from evallog.entries.events import Prune
from evallog.entries.terms import SPLITS
from evallog.results import Pruned
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.reader import Reader


def prune(database: Database, name: str, split: str | None, before: values.Moment | None) -> Pruned:
    split = values.optional(values.choice, split, "--split", SPLITS)
    name, cutoff = values.experiment(name), values.optional(values.moment, before, "--before")
    with database.write() as writer:
        asked = [
            run
            for run in Experiment(writer, name).runs
            if run.kept and split in (None, run.split) and (not cutoff or run.at < cutoff)
        ]
        released, protected = writer.pruned_runs(), _runs_behind_aliases(writer)
        free = [run for run in asked if run.id not in protected]
        chosen = [run.id for run in free if run.id not in released]
        released = (released | set(chosen)) - protected
        uses = [*writer.uses(), *registry.submitted_files(writer)]
        still_used = {digest for run_id, digest in uses if run_id not in released}
        # Runs pruned earlier count too: an alias that has moved on may have held their files back.
        free_ids = {run.id for run in free}
        ours = {digest for run_id, digest in uses if run_id in free_ids}
        digests, sizes = sorted(ours & writer.needed_digests() - still_used), writer.kept_sizes()
        freed = sum(sizes.get(digest, 0) for digest in digests)
        if chosen or digests:
            writer.append(Prune(experiment=name, runs=chosen, digests=digests, bytes=freed))
    database.give_back_space()
    held = len(asked) - len(free)
    return Pruned(experiment=name, runs=chosen, digests=digests, bytes=freed, kept_for_aliases=held)


def _runs_behind_aliases(reader: Reader) -> set[str]:
    """The holders of aliases with their other seeds, since a challenger is compared with all."""
    protected: set[str] = set()
    for alias in reader.aliases():
        runs = reader.runs_of_model(alias["experiment"], alias["model"])
        # The gate reads its latest rescoring too.
        ours = [run for run in runs if alias["run"] in (run.id, run.rescores)]
        held = {(run.candidate, run.data.fingerprint) for run in (ours[0], ours[-1])}
        protected |= {run.id for run in runs if (run.candidate, run.data.fingerprint) in held}
    return protected
