"""Which kept predictions may go."""

from evallog.records import Json
from evallog.store.writer import Writer


def prune(writer: Writer, experiment: str, split: str | None, before: str | None) -> Json:
    """A file goes once every run that uses it, in any experiment, is pruned and serves no alias."""
    writer.require_plans(experiment)
    released, serving = writer.pruned_runs(), _serving(writer)
    asked = [
        run
        for run in writer.runs(experiment)
        if run.kept and split in (None, run.split) and (not before or run.at < before)
    ]
    free = [run for run in asked if run.id not in serving]
    chosen = [run.id for run in free if run.id not in released]
    released = (released | set(chosen)) - serving
    still_used = {digest for run_id, digest in writer.uses() if run_id not in released}
    # Runs pruned earlier count too: an alias that has moved on may have held their files back.
    ours = {digest for run in free for digest in run.kept}
    digests, sizes = sorted(ours & writer.needed_digests() - still_used), writer.kept_sizes()
    freed = sum(sizes.get(digest, 0) for digest in digests)
    facts = {"runs": chosen, "digests": digests, "bytes": freed}
    if chosen or digests:
        writer.append("prune", experiment, facts)
    return {"experiment": experiment, **facts, "kept_for_aliases": len(asked) - len(free)}


def _serving(writer: Writer) -> set[str]:
    """The holders of aliases with their other seeds, since a challenger is compared with all."""
    serving: set[str] = set()
    for alias in writer.aliases():
        runs = writer.runs_of_model(alias["experiment"], alias["model"])
        held = {(run.candidate, run.data.fingerprint) for run in runs if run.id == alias["run"]}
        serving |= {run.id for run in runs if (run.candidate, run.data.fingerprint) in held}
    return serving
