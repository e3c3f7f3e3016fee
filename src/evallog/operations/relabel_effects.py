"""Works out what a correction of labels does beyond each run: to the ranking, and elsewhere."""

from evallog.basics.terms import ABSTAINED, Terms
from evallog.comparison.candidates import Candidate, candidates, leader
from evallog.comparison.favour import FALSE_ALARM_RATE, siding
from evallog.comparison.looks import Looks
from evallog.datasets.predictions import Codes, Rows
from evallog.datasets.relation import KnownSet
from evallog.entries.events import RunRecord
from evallog.evaluation.correcting import labels_as
from evallog.metrics.measure import decided
from evallog.operations.relabel_runs import Remeasured
from evallog.results.shapes import Favour
from evallog.store.experiment import Experiment
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader


def leader_name(runs: list[RunRecord], named_among: list[RunRecord], terms: Terms) -> str | None:
    """Return the name of the best candidate that meets the floors, or None if none does.

    A candidate's name depends on its rivals, so it is taken from the runs in `named_among`.
    """
    names = {found.runs[0].candidate: found.name for found in candidates(named_among, terms)}
    best = leader(candidates(runs, terms))
    return names[best.runs[0].candidate] if best else None


def favour_of(
    experiment: Experiment, ranked_runs: list[RunRecord], remeasured: Remeasured
) -> Favour | None:
    """Return the candidate model that label corrections favour more than chance explains, or None.

    The candidate that led before the correction is compared with each rival. Changes are counted
    from the labels that the test set first had, so that many small corrections are judged together.
    """
    runs = [run for run in ranked_runs if run.id in remeasured.successors]
    if not runs:
        return None
    ranked = candidates(runs, experiment.terms_of(runs[0]))
    first, load = leader(ranked) or ranked[0], Loader(experiment.reader)
    run = first.runs[-1]
    new = remeasured.labels[run.data.fingerprint]
    rivals = [
        rival
        for rival in ranked
        if rival is not first and rival.runs[-1].data.fingerprint == run.data.fingerprint
    ]
    versions = filter(None, map(experiment.reader.run, run.ids))
    oldest = next(filter(None, (load.rows(version.data) for version in versions)))
    old_labels = labels_as(oldest, new.classes)

    def predicted_by(candidate: Candidate) -> Codes:
        latest = candidate.runs[-1]
        rows = load(latest.data)
        assert rows is not None
        predicted = decided(rows, latest.cut, latest.folds)[0].decide(None)
        recoded = labels_as(Rows(rows.classes, predicted), new.classes)
        recoded[predicted == ABSTAINED] = ABSTAINED
        return recoded

    of_first, found = predicted_by(first), []
    for rival in rivals:
        sides = siding(old_labels, new.labels, of_first, predicted_by(rival))
        disputed = sides.for_first + sides.for_second
        found += [
            Favour(
                candidate=favoured.name,
                rival=other.name,
                sided=sided,
                disputed=disputed,
                chance=chance,
            )
            for favoured, other, sided, chance in (
                (first, rival, sides.for_first, sides.first_chance),
                (rival, first, sides.for_second, sides.second_chance),
            )
            if sided > disputed / 2
        ]
    # Each rival is tested in both directions, and the tests share one rate of false alarms.
    most = min(found, key=lambda favour: favour["chance"], default=None)
    return most if most and most["chance"] * 2 * len(rivals) < FALSE_ALARM_RATE else None


def experiments_using(reader: Reader, run: RunRecord) -> list[str]:
    """Return the other experiments that use a run's rows, as test, validation or observed batch."""
    names = Looks(reader).experiments_using(KnownSet.of(run))
    return sorted(names - {run.experiment})
