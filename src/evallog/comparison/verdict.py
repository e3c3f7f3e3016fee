"""Puts a ranking into words: the sentence that says who wins, and the notes that qualify it."""

from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from evallog.basics.wording import amount, counted, listed, quoted, rate, span
from evallog.comparison.candidates import Candidate, better_earlier_note
from evallog.comparison.derived import Measured
from evallog.comparison.gap_size import Needed, needed_for_gap
from evallog.metrics.sizing import rounded_up
from evallog.metrics.tally import effective_support

if TYPE_CHECKING:
    from evallog.comparison.ranking import Ranking

# A judgement: with fewer series, Student's t widens a gap by more than a seventh.
_FEW_SERIES = 10
# A judgement: clusters are named as the shortage once they cost a tenth of the positives' worth.
_CLUSTERS_MATTER_BELOW = 0.9
# Two costs that differ by less than this share differ only by rounding.
_ROUNDING = 1e-9


class Verdict(NamedTuple):
    """The conclusion of a ranking in words, and what there is too little of for a clear winner."""

    text: str
    # "positives", "seeds", "clusters", "sets", "incidents" or "series"; None if there is a winner.
    cause: str | None = None
    # The positives that would show the gap that was seen four times in five, if any number would.
    positives_needed: int | None = None


def verdict_of(ranking: "Ranking") -> Verdict:
    """Return who wins a ranking or why none does, followed by any caution about that outcome."""
    outcome = _outcome(ranking)
    cautions = better_earlier_note(ranking.chosen), _dependence(ranking), _never_true(ranking)
    return outcome._replace(text=" ".join(filter(None, [outcome.text, *cautions])))


def _outcome(ranking: "Ranking") -> Verdict:
    best, metric = ranking.leader, ranking.metric
    if best is None:
        if all(candidate.missed_floors for candidate in ranking.ranked):
            return Verdict("No winner: no candidate meets the plan's floors.")
        return Verdict(f"No winner: {metric} is undefined for those that meet the floors.")
    if len(ranking.ranked) == 1:
        under = " under these terms" if ranking.chosen.better_earlier else ""
        return Verdict(
            f"{best.name} is the only candidate{under}, with {metric} {rate(best.value)}."
        )
    if ranking.clusters and ranking.too_few_clusters:
        return Verdict(
            f"No winner: {best.name} leads, but the positives are worth only "
            f"{ranking.clusters['effective']:.1f} clusters, too few to tell candidates apart.",
            "clusters",
        )
    if not ranking.rivals:
        return Verdict(f"{best.name} wins: it is the only candidate that meets the plan's floors.")
    return _against_rivals(ranking, best)


def _against_rivals(ranking: "Ranking", best: Candidate) -> Verdict:
    """Say whether the best model clearly beats its closest rival, or why it is too close to call.

    Only rivals that meet the plan's limits, such as a least recall, are considered.
    """
    close = [rival for rival in ranking.rivals if not ranking.beats(best, rival)]
    # More seeds bring no winner while the rows leave even one rival level with the leader.
    level = next((rival for rival in close if not ranking.beats_on_rows(best, rival)), None)
    rival = level or (close or ranking.rivals)[0]
    difference, ends = ranking.gap(best, rival)
    assert difference is not None and ends is not None
    lead = f"{rate(ranking.sign * difference)} {span(sorted(ranking.sign * end for end in ends))}"
    among = f" over {len(ranking.sets)} sets" if ranking.sets else ""
    if best is not ranking.ranked[0]:
        among += " among those that meet the floors"
    seeds = min(len(best.measured), len(rival.measured))
    if not close:
        caveat = "; seed noise was not measured" if seeds == 1 and not ranking.sets else ""
        return Verdict(
            f"{best.name} wins{among}, ahead of {rival.name} by {lead} in {ranking.metric}{caveat}."
        )
    cause, size = _shortage(ranking, best) if level else ("seeds", amount(seeds))
    standing = f"leads {rival.name} by {lead}" if difference else f"ties with {rival.name}"
    text = (
        f"It is too close to call{among}: {best.name} {standing} in "
        f"{ranking.metric}, and there are too few {cause} ({size}) to tell them apart."
    )
    # Pooled sets differ from each other by more than the luck of their rows.
    needed = None if ranking.sets else needed_for_gap(ranking, best, rival, abs(difference))
    if needed is None:
        return Verdict(text, cause)
    positives = None if needed.seeds_are_limit else needed.positives
    return Verdict(f"{text} {_what_would_decide(ranking, best, needed, cause)}", cause, positives)


def _what_would_decide(ranking: "Ranking", best: Candidate, needed: Needed, cause: str) -> str:
    """Return a sentence on how large a test set would tell the leader and its rival apart.

    It assumes that the true difference is as large as the difference that was seen.
    """
    run = best.measured[0]
    size = counted(needed.positives, "incident" if best.terms.by_incident else "positive")
    if run.totals.minority_class is not None:
        size = f"{counted(needed.positives, 'row')} of {quoted(run.totals.minority_class)}"
    if run.weighted:
        size = f"{needed.rows:,} labelled rows sampled the same way, with {size} by weight"
    elif best.terms.multi_label:
        # More positives of the common labels alone would not narrow a macro average.
        size = f"{counted(needed.rows, 'row')} like these"
    if ranking.clusters:
        clusters = rounded_up(ranking.clusters["count"] * needed.growth)
        nouns = ("series", "series") if best.terms.by_incident else ("cluster", "clusters")
        size = f"{counted(clusters, *nouns)} with {size}"
    if not needed.seeds_are_limit:
        return f"Deciding a gap of this size would take about {size}."
    if cause == "seeds":
        return "Seed noise is the limit, and more labels would not decide it."
    return f"Seed noise is a limit too: deciding would take more seeds, and at least {size}."


def _shortage(ranking: "Ranking", best: Candidate) -> tuple[str, str]:
    """Return what the data has too little of to show a winner, and how much of it there is."""
    if ranking.sets:
        return "sets", str(len(ranking.sets))
    clusters, support = ranking.clusters, best.measured[0].totals.support
    if best.terms.by_incident:
        if clusters and clusters["count"] < _FEW_SERIES:
            return "series", amount(clusters["count"])
        return "incidents", amount(support)
    if best.terms.multi_label:
        # The clusters are those of the commonest label.
        support = max(part.totals.support for part in best.runs[-1].parts.values())
    if clusters and clusters["effective"] < _CLUSTERS_MATTER_BELOW * support:
        return "clusters", f"{amount(clusters['effective'])} effective"
    return "positives", _positives(best.measured[0])


def _positives(seed: Measured) -> str:
    support = amount(seed.totals.support)
    if not seed.weighted:
        return support
    effective = effective_support(seed.measurement, len(seed.classes), seed.focus)
    return f"{support} by weight, worth {amount(effective)} unweighted rows"


def _dependence(ranking: "Ranking") -> str | None:
    """Return a caution if the rows were seen to depend on each other, yet name no clusters."""
    runs = (run for candidate in ranking.ranked for run in candidate.runs)
    dependent = any(part.dependence for run in runs for part in run.parts.values() or [run])
    if not dependent or ranking.clusters or ranking.sets:
        return None
    return (
        "The rows depend on each other (rows-dependent), so the intervals are too narrow: "
        "record with --cluster-col."
    )


def _never_true(ranking: "Ranking") -> str | None:
    """Return a caution if a model predicts a class that no row has, such as "unsure".

    Such an answer counts as one more class, which lowers a macro average.
    """
    names_by_answer: dict[str, list[str]] = {}
    for candidate in ranking.ranked:
        if len(candidate.measured[0].classes) == 2:
            continue
        for seed, tally in zip(candidate.measured, candidate.tallies, strict=True):
            for code in np.flatnonzero((tally.support == 0) & (tally.predicted > 0)):
                names_by_answer.setdefault(seed.classes[code], []).append(candidate.name)
    if not names_by_answer:
        return None
    names = list(dict.fromkeys(chain(*names_by_answer.values())))
    return (
        f"{listed(names, 3)} {'predicts' if len(names) == 1 else 'predict'} "
        f"{listed(map(quoted, names_by_answer), 3)}, which no row has as its true label. If that "
        "means no answer, record with --abstain, so that it does not count as a class."
    )


def ranking_notes(ranking: "Ranking") -> list[str]:
    """Return notes on a ranking: the leader's luck, clusters, seeds, pairing and costs."""
    notes, ranked = [], ranking.ranked
    if ranking.leader and (picked := ranking.selection):
        notes.append(
            f"{ranking.leader.name} is the best of {picked['candidates']:,}, which is partly "
            f"luck. Corrected for that, its {ranking.metric} is {rate(picked['corrected'])}, and "
            f"no worse than {rate(picked['lower_bound'])} with 95% confidence."
        )
    seeds = [seed for candidate in ranked for seed in candidate.measured]
    cluster_counts = {seed.clusters["count"] if seed.clusters else None for seed in seeds}
    if ranking.clusters and len(cluster_counts) > 1:
        notes.append(
            "The runs do not all name the same clusters, so all are judged by the coarsest: "
            f"{counted(ranking.clusters['count'], 'cluster')}."
        )
    single = [candidate.name for candidate in ranked if len(candidate.measured) == 1]
    if single and not ranking.sets:
        which = " for any candidate" if len(single) == len(ranked) else f": {listed(single, 4)}"
        notes.append(f"With one seed, seed noise was not measured{which}.")
    unpaired = [candidate for candidate in ranked if not ranking.draws[candidate].paired]
    if unpaired and len(ranked) > 1:
        mixed = len({seed.data.fingerprint for seed in seeds if seed.data.pairable}) > 1
        reasons = listed(dict.fromkeys(_why_unpaired(candidate, mixed) for candidate in unpaired))
        names = listed((candidate.name for candidate in unpaired), 4)
        notes.append(f"Unpaired, so the intervals are wider: {names} ({reasons}).")
    return notes + _cheaper(ranking)


def _why_unpaired(candidate: Candidate, with_and_without_ids: bool) -> str:
    """Return the reason why a candidate cannot be compared with the others row by row."""
    for run in candidate.runs:
        if run.data.rows is None:
            return "no predictions were given"
        if run.data.summary:
            return "the rows are counted"
        if not run.data.pairable:
            return "rows sorted by label, without ids, pair only under a --test-set name"
    if with_and_without_ids:
        return "some runs have ids and others do not; give every run the same --id-col"
    return "the predictions were pruned"


def _cheaper(ranking: "Ranking") -> list[str]:
    """Return a note if another candidate has a lower expected cost than the leader."""
    best = ranking.leader or ranking.ranked[0]
    costs = {
        candidate: cost
        for candidate in ranking.ranked
        if (cost := candidate.metric("expected_cost")) is not None
    }
    if best not in costs or min(costs.values()) >= costs[best] * (1 - _ROUNDING):
        return []
    cheapest, events = min(costs, key=costs.__getitem__), ranking.terms.events_per_day
    scale = events or 1
    return [
        f"The {ranking.metric} leader is not the cheapest: {best.name} costs "
        f"{amount(costs[best] * scale)} {'a day' if events else 'an event'}, and {cheapest.name} "
        f"{amount(costs[cheapest] * scale)}"
        f"{' (it misses a floor)' if cheapest.missed_floors else ''}."
    ]
