"""Shows a promotion: who holds the alias now, and how that run compares with the last holder."""

from collections.abc import Iterator

from evallog.basics.blocks import Block, Text
from evallog.basics.wording import listed, metric_name, rate
from evallog.results import Promoted


def promotion_blocks(promoted: Promoted) -> Iterator[Block]:
    """Yield what `promote` prints: the change of the alias, and any notes on its approval."""
    yield Text(promotion_sentence(promoted))
    yield from (Text(note, "info") for note in promoted.notes)


def promotion_sentence(promoted: Promoted) -> str:
    """Say which run now holds an alias, which run it replaces, and who approved it."""
    again = " again" if promoted.rollback else ""
    sentences = [f"Run {promoted.run} holds {promoted.experiment}@{promoted.alias}{again}."]
    if promoted.previous:
        replaces = "This rolls back from" if promoted.rollback else "It follows"
        sentences += [f"{replaces} run {promoted.previous}.", _against_last_holder(promoted)]
    if promoted.approvals:
        sentences.append(f"Approved by {listed(given['by'] for given in promoted.approvals)}.")
    return " ".join(sentences)


def _against_last_holder(promoted: Promoted) -> str:
    """Say how a promoted run compares with the run that it replaces.

    Where the replaced run ranks first, the ranking's own verdict would read as if that run had
    been promoted. So the two figures are given instead.
    """
    ranking = promoted.comparison
    if ranking is None:
        return "The two were measured on different sets or terms."
    first, last = ranking["models"][0], ranking["models"][-1]
    first_was_holder = promoted.previous in first["runs"] or (
        promoted.alias in first.get("aliases", ()) and promoted.run not in first["runs"]
    )
    if not first_was_holder:
        return ranking["verdict"]
    # A saved ranking does not say whether a label had a β of its own.
    macro = "labels" in ranking
    metric = metric_name(ranking["metric"], None if macro else ranking["beta"], macro=macro)
    return (
        f"On the test set that measured both, the new holder has {metric} {rate(last['value'])}, "
        f"and the run that it replaces has {rate(first['value'])}."
    )
