"""Works out what a correction of labels does beyond each run: to the ranking, and elsewhere."""

from collections.abc import Callable

import numpy as np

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
from evallog.store.label_scores import two_class_runs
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
    parts = two_class_runs([run])
    new = [remeasured.labels[run.data.fingerprint, part.label] for part in parts]
    rivals = [
        rival
        for rival in ranked
        if rival is not first and rival.runs[-1].data.fingerprint == run.data.fingerprint
    ]
    versions = filter(None, map(experiment.reader.run, run.ids))
    oldest = next(version for version in versions if load.rows(version.data))

    def first_labels(part: RunRecord, classes: tuple[str, ...]) -> Codes:
        rows = load.rows(part.data)
        assert rows is not None
        return labels_as(rows, classes) if part.label is None else rows.labels

    def predictions(part: RunRecord, classes: tuple[str, ...]) -> Codes:
        rows = load(part.data)
        assert rows is not None
        predicted = decided(rows, part.cut, part.folds)[0].decide(None)
        if part.label is not None:
            return predicted
        recoded = labels_as(Rows(rows.classes, predicted), classes)
        recoded[predicted == ABSTAINED] = ABSTAINED
        return recoded

    def cells(whole: RunRecord, codes_of: Callable[[RunRecord, tuple[str, ...]], Codes]) -> Codes:
        pairs = zip(two_class_runs([whole]), new, strict=True)
        return _end_to_end([codes_of(part, rows.classes) for part, rows in pairs])

    def predicted_by(candidate: Candidate) -> Codes:
        return cells(candidate.runs[-1], predictions)

    old_labels, new_labels = cells(oldest, first_labels), _end_to_end([rows.labels for rows in new])
    of_first, found = predicted_by(first), []
    for rival in rivals:
        sides = siding(old_labels, new_labels, of_first, predicted_by(rival))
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


def _end_to_end(by_label: list[Codes]) -> Codes:
    """Join the codes of several labels. Each label gets two classes of its own, to be judged in."""
    return np.concatenate([codes + np.int16(2 * place) for place, codes in enumerate(by_label)])


def experiments_using(reader: Reader, run: RunRecord) -> list[str]:
    """Return the other experiments that use a run's rows, as test, validation or observed batch."""
    names = Looks(reader).experiments_using(KnownSet.of(run))
    return sorted(names - {run.experiment})
