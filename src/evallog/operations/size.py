"""The `size` operation, which says how many labelled rows a test set needs."""

import math
from typing import NamedTuple

from evallog.basics import values
from evallog.basics.messages import Placeholder, option, options
from evallog.basics.terms import MONEY_METRICS, Terms
from evallog.basics.wording import amount, percent, quoted, rate
from evallog.comparison.candidates import candidates, select
from evallog.comparison.filters import RunFilter
from evallog.comparison.gap_size import Needed, needed_for_gap
from evallog.comparison.ranking import Ranking
from evallog.comparison.seeds import seed_noise
from evallog.entries.events import Measurement, RunRecord
from evallog.errors import InputError
from evallog.metrics import sizing
from evallog.metrics.draws import DEFAULT_DRAWS
from evallog.metrics.intervals import SEED, interval, metric_range
from evallog.metrics.tally import effective_support
from evallog.results import Size
from evallog.store.database import Database
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader

# A judgement, checked by benchmarks/sizing.py: below this, a run's own noise can move a size a lot.
_FEW_POSITIVES = 50


class SizeRequest(NamedTuple):
    """The arguments of `size`: what is wanted, and any rates that the user assumes."""

    width: float | None
    difference: float | None
    recall: float | None
    precision: float | None
    prevalence: float | None


class _Answer(NamedTuple):
    """The needed size of a test set, with the plan's terms and the runs that it was
    estimated from.
    """

    needed: Needed | None
    terms: Terms
    runs: list[RunRecord]
    notes: list[str]


def size(database: Database, name: str, asked: SizeRequest) -> Size:
    """Estimate how many positives and how many rows a test set needs.

    The user asks either for a confidence interval of a given width, or for enough rows to detect a
    given difference between two models.
    """
    name, asked = values.experiment(name), _checked(asked)
    with database.read() as reader:
        experiment = Experiment(reader, name)
        if asked.recall or asked.precision or asked.prevalence or not experiment.standing:
            answer = _from_rates(experiment, asked)
        else:
            answer = _from_leaders(experiment, asked) or _from_latest_run(experiment, asked)
    needed, run = answer.needed, next(iter(answer.runs), None)
    if needed is None:
        keyword = "width" if asked.width else "difference"
        raise InputError(
            f"Such a small {keyword} would take more than {sizing.MOST_POSITIVES:,.0f} positives. "
            f"Give a larger {option(keyword)}."
        )
    reachable = not needed.seeds_are_limit
    clusters = run.clusters if run and reachable else None
    return Size(
        positives=needed.positives if reachable else None,
        rows=needed.rows if reachable else None,
        clusters=sizing.rounded_up(clusters["count"] * needed.growth) if clusters else None,
        experiment=name,
        metric=answer.terms.metric,
        beta=answer.terms.beta,
        width=asked.width,
        difference=asked.difference,
        runs=[source.id for source in answer.runs],
        growth=needed.growth if run and reachable else None,
        split=run.split if run else None,
        weighted=bool(run and run.weighted),
        minority_class=run.totals.minority_class if run else None,
        own_betas=(answer.terms.own_betas or None) if run else None,
        labels=len(run.parts) if run and run.multi_label else None,
        notes=answer.notes + (_cautions(run) if run else []),
    )


def _checked(asked: SizeRequest) -> SizeRequest:
    """Convert the arguments to numbers, or raise an error for any that cannot be right."""
    if (asked.width is None) == (asked.difference is None):
        raise InputError(
            f"Give either {option('width', Placeholder('W'))}, for an interval that is W from end "
            f"to end, or {option('difference', Placeholder('D'))}, to show a gap of D between two "
            "models."
        )
    numbers = {}
    for keyword, given in asked._asdict().items():
        if given is not None:
            high = 1.0 if keyword == "prevalence" else math.inf
            given = values.number(given, option(keyword), 0, high, ends=False)
            if keyword in ("recall", "precision"):
                given = values.number(given, option(keyword), high=1)
        numbers[keyword] = given
    return SizeRequest(**numbers)


def _check_range(asked: SizeRequest, terms: Terms) -> None:
    low, high = metric_range(terms.metric)
    keyword, wanted = ("width", asked.width) if asked.width else ("difference", asked.difference)
    if wanted and wanted >= high - low:
        raise InputError(
            f"{option(keyword)} is {wanted:g}, but the plan's metric lies between {low:g} and "
            f"{high:g}. Give it on that scale, such as 0.05 for five points."
        )


def _for_one_model(
    measurement: Measurement,
    classes: int,
    focus: int,
    support: float,
    terms: Terms,
    asked: SizeRequest,
) -> tuple[Needed | None, list[str]]:
    """Estimate the needed size of a test set from one model's confusion matrix.

    Also return notes on what the estimate assumes. The size is None if the wanted precision is out
    of reach.
    """
    _check_range(asked, terms)
    width, notes = asked.width, []
    if width is None:
        assert asked.difference is not None
        width = sizing.width_for_difference(asked.difference)
        notes.append(
            "The two models' mistakes are taken to be independent. Models that fail on the same "
            "rows need fewer labels; with two on record, their own rows show how many."
        )
    positives = max(effective_support(measurement, classes, focus), 1)
    growth = sizing.growth_for_width(measurement, classes, terms, positives, width)
    if growth is None:
        return None, notes
    sizes = sizing.rounded_up(support * growth), sizing.rounded_up(measurement.rows * growth)
    return Needed(*sizes, growth), notes


def _rates_advice() -> str:
    return f"Say what you expect, such as {options(recall=0.8, precision=0.5, prevalence=0.01)}."


def _from_rates(experiment: Experiment, asked: SizeRequest) -> _Answer:
    terms = experiment.plans[-1].terms
    if terms.by_incident:
        raise InputError(
            "The plan goes by incidents, and assumed rates do not say how long those are or how "
            "they bunch. Record a run, even on validation alone, and ask again without the rates."
        )
    if terms.amount_columns and terms.metric in MONEY_METRICS:
        raise InputError(
            "The plan ranks by money, and how many labels that takes depends on the rows' amounts, "
            "which assumed rates do not give. Record a run, on validation rows if you like, and "
            "ask again without the rates."
        )
    recall, precision = asked.recall, asked.precision
    prevalence = asked.prevalence or terms.deploy_prevalence
    if recall is None or precision is None or prevalence is None:
        problem = f"The experiment {quoted(experiment.name)} has no run to work from."
        if experiment.standing:
            problem = "Assumed rates take the place of the latest run, so all three are needed."
        raise InputError(f"{problem} {_rates_advice()}")
    if recall * prevalence * (1 - precision) / precision > 1 - prevalence:
        raise InputError(
            f"Recall {recall:g} at precision {precision:g} takes more false alarms than there are "
            f"negatives at a prevalence of {percent(prevalence)}. Check the three rates."
        )
    assumed = sizing.assumed_measurement(recall, precision, prevalence)
    needed, notes = _for_one_model(assumed, 2, 1, 1.0, terms, asked)
    basis = (
        f"This assumes recall {recall:g}, precision {precision:g}, a prevalence of "
        f"{percent(prevalence)}, and independent rows. Rows in clusters need more."
    )
    if terms.multi_label:
        basis += " The size is for one label with those rates, at the plan's β."
    return _Answer(needed, terms, [], [basis, *notes])


def _from_latest_run(experiment: Experiment, asked: SizeRequest) -> _Answer:
    run = experiment.standing[-1]
    terms, classes = experiment.terms_of(run), len(run.classes)
    present_width = sizing.interval_width(run.measurement, classes, terms)
    if present_width is None or not run.totals.support:
        raise InputError(
            f"The latest run, {run.id}, has no interval for the plan's metric to work from. "
            + _rates_advice()
        )
    support = run.totals.support
    needed, notes = _for_one_model(run.measurement, classes, run.focus, support, terms, asked)
    basis = (
        f"This works from the latest run, {run.id} ({run.model_name} on {run.split}), whose "
        f"interval is {rate(present_width)} wide on {amount(run.measurement.rows)} rows."
    )
    return _Answer(needed, terms, [run], [basis, *notes, *_seed_limit(experiment, run, asked)])


def _seed_limit(experiment: Experiment, run: RunRecord, asked: SizeRequest) -> list[str]:
    """Return a note if variation between a model's seeds alone exceeds the wanted interval width.

    More labelled rows would then not be enough, and the note advises recording more seeds.
    """
    key = experiment.ranking_key(run)
    seeds = [
        other
        for other in experiment.standing
        if other.candidate == run.candidate and experiment.ranking_key(other) == key
    ]
    [candidate] = candidates(seeds, key.terms)
    ends = interval(seed_noise([candidate], DEFAULT_DRAWS, SEED), 0.0) or [0.0, 0.0]
    if ends[1] - ends[0] < (asked.width or asked.difference or 0):
        return []
    return [
        f"Seed noise is the limit: the mean of this candidate's {len(candidate.runs)} seeds has an "
        f"interval {rate(ends[1] - ends[0])} wide from the seeds alone, which more labels narrow "
        "only in part. The size holds for one trained model. For the mean, record more seeds."
    ]


def _from_leaders(experiment: Experiment, asked: SizeRequest) -> _Answer | None:
    """Estimate the test set size that detects a given difference between the two best candidates.

    Return None if the user asked about no difference, or if `compare` ranks fewer than two
    candidate models.
    """
    if asked.difference is None:
        return None
    chosen = select(experiment, RunFilter(by_latest_run=True))
    valued = [candidate for candidate in chosen.candidates if candidate.value is not None]
    if len(valued) < 2:
        return None
    _check_range(asked, chosen.plan.terms)
    first, second, *_ = sorted(valued, key=lambda candidate: bool(candidate.missed_floors))
    ranking = Ranking.of(chosen, Loader(experiment.reader).expect(chosen.data))
    needed = needed_for_gap(ranking, first, second, asked.difference)
    rows = f"{amount(first.runs[0].measurement.rows)} {chosen.split} rows"
    if ranking.draws[first].paired and ranking.draws[second].paired:
        notes = [f"This works from where {first.name} and {second.name} disagree on {rows}."]
    else:
        notes = [
            f"This works from {first.name} and {second.name} on {rows}. They cannot be paired row "
            "by row; with their predictions on record, fewer labels would do."
        ]
    if needed and needed.seeds_are_limit:
        notes.insert(
            0,
            "Seed noise is the limit, and does not fall with more labels. Record more seeds of "
            f"both; with many seeds, it would take about {needed.rows:,} rows.",
        )
    return _Answer(needed, ranking.terms, [first.runs[-1], second.runs[-1]], notes)


def _cautions(run: RunRecord) -> list[str]:
    """Return notes on why a run may be a poor basis for estimating how large a test set must be."""
    if run.multi_label:
        measured = (part for part in run.parts.values() if part.totals.support)
        rarest = min(measured, key=lambda part: part.totals.support)
        return [
            f"For {quoted(rarest.label)}, the rarest label: {note}" for note in _cautions(rarest)
        ]
    notes = []
    if run.measurement.by_incident:
        notes.append("The plan goes by incidents, so each positive here is a whole incident.")
    worth = effective_support(run.measurement, len(run.classes), run.focus)
    if run.clusters:
        worth = min(worth, run.clusters["effective"])
    if worth < _FEW_POSITIVES:
        unit = "clusters with positives" if run.clusters else "positives"
        notes.append(f"That rests on only {worth:.0f} effective {unit}, so the size is rough.")
    if run.dependence and not run.clusters:
        notes.append(
            "The rows depend on each other (rows-dependent), so this size is too small. Record "
            f"with {option('cluster_col')} and ask again."
        )
    return notes
