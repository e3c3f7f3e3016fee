"""Which kept predictions may go."""

from evallog.records import Json
from evallog.store.writer import Writer


def prune(writer: Writer, experiment: str, split: str | None, before: str | None) -> Json:
    """A file goes once every run that uses it, in any experiment, has been pruned."""
    writer.require_plans(experiment)
    runs, released = writer.runs(experiment), writer.pruned_runs()
    holders = {row["run"] for row in writer.aliases(experiment)}
    # A challenger is compared with all the holder's seeds.
    serving = {(run.candidate, run.data.fingerprint) for run in runs if run.id in holders}
    asked = [
        run
        for run in runs
        if run.kept
        and run.id not in released
        and split in (None, run.split)
        and (not before or run.at < before)
    ]
    chosen = [run.id for run in asked if (run.candidate, run.data.fingerprint) not in serving]
    released.update(chosen)
    sizes = writer.kept_sizes()
    still_used = {digest for run_id, digest in writer.uses() if run_id not in released}
    digests = sorted(sizes.keys() - still_used) if chosen else []
    facts = {"runs": chosen, "digests": digests, "bytes": sum(sizes[each] for each in digests)}
    if chosen:
        writer.append("prune", experiment, facts)
    return {"experiment": experiment, **facts, "kept_for_aliases": len(asked) - len(chosen)}
