"""Shows what `relabel` did: the runs on the corrected labels, and what else that changed."""

from collections.abc import Iterator

from evallog.basics.blocks import Block, Heading, Text
from evallog.basics.wording import counted
from evallog.results import Relabelled
from evallog.results.views.tables import best_first_blocks


def relabelled_sentence(result: Relabelled) -> str:
    """Return how many labels of which set were corrected, and how many runs were measured again."""
    return (
        f"Corrected {counted(result.changed, 'label')} in {result.test_set_name}, and measured "
        f"{counted(len(result.runs), 'run')} again"
    )


def relabelled_blocks(result: Relabelled) -> Iterator[Block]:
    """Yield the aliases that moved, the other effects, and the runs on the corrected labels."""
    if not result.runs:
        yield Text(f"No label changed in {result.test_set_name}.")
    else:
        yield Heading(relabelled_sentence(result))
    for alias, run_id in result.aliases.items():
        yield Text(f"{result.experiment}@{alias} follows its model to run {run_id}.")
    suspect = result.leader_before != result.leader_after or result.favour is not None
    if result.notes:
        yield Text(" ".join(result.notes), "warning" if suspect else "info")
    if result.runs:
        yield from best_first_blocks(result.runs)
