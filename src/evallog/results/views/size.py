"""Shows how many labelled rows a test set needs."""

from collections.abc import Iterator

from evallog.basics.blocks import Block, Text
from evallog.basics.wording import counted, metric_name, quoted
from evallog.results import Size


def size_sentence(size: Size) -> str:
    """Return a sentence that says what is wanted, and how many positives and rows that takes."""
    beta = None if size.own_betas else size.beta
    metric = metric_name(size.metric, beta, macro=bool(size.labels))
    goal = f"Showing a gap of {size.difference or 0:g} in {metric} four times in five"
    if size.width:
        goal = f"A 95% interval of {metric} that is {size.width:g} wide (±{size.width / 2:g})"
    if size.positives is None or size.rows is None:
        return f"{goal} cannot be done with more labels alone."
    positives = counted(size.positives, "positive")
    if size.minority_class is not None:
        positives = f"{counted(size.positives, 'row')} of {quoted(size.minority_class)}"
    needed = f"{positives} in {counted(size.rows, 'row')}"
    if size.labels:
        needed = f"{counted(size.rows, 'row')} like these ({positives} over all labels)"
    if size.weighted:
        needed = f"{size.rows:,} labelled rows, sampled the same way ({positives} by weight)"
    if size.clusters:
        needed += f", from {counted(size.clusters, 'cluster')}"
    if size.growth is None:
        return f"{goal} takes about {needed}."
    if size.split == "validation":
        # The user's test set may be much smaller, so nothing is called large enough here.
        return f"{goal} takes about {needed}. That is {size.growth:,.2f} times the validation set."
    if size.growth <= 1:
        return f"{goal} takes about {needed}. The present set is large enough."
    return f"{goal} takes about {needed}. That is {size.growth:,.1f} times the present set."


def size_blocks(size: Size) -> Iterator[Block]:
    yield Text(size_sentence(size), "strong")
    yield from (Text(note, "info") for note in size.notes)
