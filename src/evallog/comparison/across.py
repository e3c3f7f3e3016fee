"""`compare --across`: ranks candidates by their counts added up over several sets."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evallog.basics.messages import option
from evallog.basics.shell import shell_command
from evallog.basics.terms import ABSTAINED, Split, Terms
from evallog.basics.values import plain
from evallog.basics.wording import counted, listed, quoted
from evallog.comparison.candidates import (
    Candidate,
    CandidateSet,
    candidates,
    leader,
    left_out,
    notes_on,
)
from evallog.comparison.cluster_draws import ByClusters
from evallog.comparison.derived import Derived
from evallog.comparison.filters import RunFilter, eligible_runs
from evallog.comparison.incident_gaps import draw_by_incidents
from evallog.comparison.label_draws import draw_by_label_sets
from evallog.comparison.labels import Named, candidate_names
from evallog.comparison.model_draws import Draws
from evallog.entries.events import Measurement, RunRecord
from evallog.errors import InputError
from evallog.metrics.draws import affordable
from evallog.metrics.intervals import SEED
from evallog.metrics.measure import pooled
from evallog.metrics.tally import Tally
from evallog.results.shapes import LeftOut, SetRow
from evallog.store.current_set import recency
from evallog.store.experiment import Experiment, is_same_model

# Given a run on each of two sets, says whether the sets share rows, with a note on that if any.
SharesRows = Callable[[RunRecord, RunRecord], tuple[bool, str | None]]


class Pooled(NamedTuple):
    """A ranking of models by their counts added up over several test sets.

    It holds the ranked candidates, random draws of each candidate's metric for the intervals, and
    each candidate's value on each single set.
    """

    chosen: CandidateSet
    draws: list[Draws]
    sets: list[SetRow]


class _Setup(NamedTuple):
    """A model's name and hyperparameters, without its version.

    When results are added up over several test sets, all retrainings with this name and these
    hyperparameters count as one candidate.
    """

    model: str
    params: str
    # True for the rescoring of an alias's holder on a set that also has a retraining of the model.
    rescored: bool


class _Set(NamedTuple):
    """One of several test sets whose results are added up, with each model's runs on that set."""

    fingerprint: str
    name: str | None
    # How messages refer to the set.
    title: str
    by_setup: dict[_Setup, Candidate]

    @property
    def any_run(self) -> RunRecord:
        return next(iter(self.by_setup.values())).runs[-1]


def pool_sets(
    experiment: Experiment, asked: RunFilter, shares_rows: SharesRows, draws: int
) -> Pooled:
    """Rank the candidates that have a run on each of several sets, by their summed counts."""
    across = option("across", True)
    if asked.runs:
        raise InputError(f"{across} pools candidates, so name models rather than runs.")
    named, eligible = eligible_runs(experiment, asked)
    anchor = max(eligible, key=recency)
    terms = experiment.terms_of(anchor)
    all_sets = _sets_like(experiment, eligible, anchor)
    sets, omitted, notes = _disjoint(all_sets, shares_rows, experiment.name)
    if len(sets) < 2:
        why = f" One is {omitted[0]['reason']}." if omitted else ""
        raise InputError(f"{across} needs two {anchor.split} sets or more that share no rows.{why}")
    setups = dict.fromkeys(setup for one_set in sets for setup in one_set.by_setup)
    complete = _on_every_set(sets)
    if not complete:
        raise InputError(
            f"No candidate has a run on each of {listed(one_set.title for one_set in sets)}. "
            f"Name the sets to pool in {option('test_set')}. Params tell candidates apart, so give "
            f"a fold's or a month's own settings in {option('tags')}."
        )
    names = _names(sets[-1], complete)
    omitted += [
        _incomplete(sets, setup, experiment.name, names)
        for setup in setups
        if setup not in complete
    ]
    classes = _common_classes([run for setup in complete for run in _runs_of(sets, setup)])
    setup_of, parts_of = {}, {}
    for setup, name in zip(complete, names, strict=True):
        sums, parts = _pool_seeds([one_set.by_setup[setup] for one_set in sets], classes)
        candidate = Candidate(name, _runs_of(sets, setup), terms, sums)
        setup_of[candidate], parts_of[candidate] = setup, parts
    ranked = sorted(setup_of, key=lambda candidate: -candidate.merit)
    plan = [plan for plan in experiment.plans if plan.terms == terms][-1]
    chosen = CandidateSet(plan, anchor.split, None, None, ranked)
    placed = {
        run.id
        for one_set in all_sets
        for candidate in one_set.by_setup.values()
        for run in candidate.runs
    }
    unplaced = [run for run in (eligible if asked.test_sets else named) if run.id not in placed]
    omitted += left_out(experiment, unplaced, chosen, anchor)
    notes += notes_on(experiment, chosen, asked) + _changes_of_order(sets, ranked, setup_of)
    if terms.by_incident:
        # Pooling has made each set one block.
        drawn = draw_by_incidents(ranked, draws)
    elif terms.multi_label:
        drawn = draw_by_label_sets({candidate: parts_of[candidate] for candidate in ranked}, draws)
    else:
        rng = np.random.default_rng(SEED)
        by_sets = ByClusters(affordable(draws, len(classes)), rng, of_sets=True)
        drawn = [
            by_sets(candidate, [_by_set(parts, len(classes)) for parts in parts_of[candidate]])
            for candidate in ranked
        ]
    return Pooled(
        replace(chosen, left_out=omitted, notes=notes),
        drawn,
        [_set_row(one_set, ranked, setup_of) for one_set in sets],
    )


def pooling_advice(
    experiment: Experiment, chosen: CandidateSet, shares_rows: SharesRows
) -> list[str]:
    """Return a note with the command that pools a ranking's set with others, if that would work."""
    split: Split | None = "validation" if chosen.split == "validation" else None
    _, eligible = eligible_runs(experiment, RunFilter(split=split))
    anchor = max(eligible, key=recency)
    kind = experiment.ranking_key(chosen.candidates[0].runs[-1]).without_set
    if experiment.ranking_key(anchor).without_set != kind:
        return []
    keys = map(experiment.ranking_key, eligible)
    count = len(dict(key.rows for key in keys if key.without_set == kind))
    if count < 2:
        return []
    sets = _sets_like(experiment, eligible, anchor)
    if not (complete := _on_every_set(sets)):
        return []
    try:
        _common_classes([run for setup in complete for run in _runs_of(sets, setup)])
    except InputError:
        return []
    # The latest set is always pooled, so one other set that shares no rows with it is enough.
    if all(shares_rows(*_comparable_runs(earlier, sets[-1]))[0] for earlier in sets[:-1]):
        return []
    flags = ["--across", "--split", split] if split else ["--across"]
    return [
        f"This is one of {count} {chosen.split} sets. To pool them all:\n"
        f"  {shell_command('compare', [experiment.name], *flags)}"
    ]


def _on_every_set(sets: Sequence[_Set]) -> list[_Setup]:
    """Return the models, each with its hyperparameters, that have a run on each of the sets."""
    return [
        setup for setup in sets[0].by_setup if all(setup in one_set.by_setup for one_set in sets)
    ]


def _with_model_params(runs: Iterable[RunRecord]) -> dict[str, RunRecord]:
    """Return runs by id, giving a run that tests an earlier run's model again that model's params.

    Such a run need not repeat the params, but is the same candidate. The runs come oldest first.
    """
    by_id: dict[str, RunRecord] = {}
    for run in runs:
        by_id[run.id] = run
        earlier = by_id.get(run.rescores or run.threshold_from or "")
        if earlier and (run.rescores or (earlier.tested and is_same_model(run, earlier))):
            by_id[run.id] = run.with_decision(params=earlier.params | run.params)
    return by_id


def _by_set(parts: Sequence[Measurement], classes: int) -> Tally:
    """Return the hits, misses and false alarms of one seed on each of several sets."""
    return Tally.stack([Tally.of(part, classes) for part in parts])


def _sets_like(experiment: Experiment, runs: list[RunRecord], anchor: RunRecord) -> list[_Set]:
    """Group runs by the set that they were measured on, and return the sets oldest first.

    Only runs with the same split and the same plan terms as the run `anchor` are included.
    """
    anchor_key, by_set = experiment.ranking_key(anchor), defaultdict(list)
    completed = _with_model_params(experiment.runs)
    for run in sorted(runs, key=recency):
        key = experiment.ranking_key(run)
        if key.without_set == anchor_key.without_set:
            by_set[key.rows].append(completed[run.id])
    sets = []
    for (fingerprint, _), on_set in by_set.items():
        name = next((run.data.name for run in reversed(on_set) if run.data.name), None)
        by_setup = _by_setup(on_set, anchor_key.terms)
        sets.append(_Set(fingerprint, name, name or fingerprint, by_setup))
    uses = Counter(name for name, _ in {(found.name, found.fingerprint) for found in sets})
    return [
        found._replace(title=f"{found.name} ({found.fingerprint})")
        if found.name and uses[found.name] > 1
        else found
        for found in sets
    ]


def _by_setup(runs: Sequence[RunRecord], terms: Terms) -> dict[_Setup, Candidate]:
    """Group one test set's runs by model and hyperparameters, keeping only the latest version."""
    retrained = {_setup(run, rescored=False) for run in runs if not run.rescores}
    by_setup = {}
    for candidate in sorted(candidates(runs, terms), key=lambda found: found.runs[-1].entry):
        run = candidate.runs[-1]
        rescored = bool(run.rescores) and _setup(run, rescored=False) in retrained
        by_setup[_setup(run, rescored=rescored)] = candidate
    return dict(sorted(by_setup.items(), key=lambda item: -item[1].merit))


def _setup(run: RunRecord, *, rescored: bool) -> _Setup:
    model, params, *_ = run.candidate
    return _Setup(model, params, rescored)


def _runs_of(sets: list[_Set], setup: _Setup) -> list[RunRecord]:
    return [run for one_set in sets for run in one_set.by_setup[setup].runs]


def _names(one_set: _Set, setups: Sequence[_Setup]) -> list[str]:
    """Return a display name for each model and its hyperparameters, without a version."""
    runs = [one_set.by_setup[setup].runs[-1] for setup in setups]
    return candidate_names(
        [
            Named(run.id, run.model, run.params, None, run.rescores if setup.rescored else None)
            for run, setup in zip(runs, setups, strict=True)
        ]
    )


def _disjoint(
    all_sets: list[_Set], shares_rows: SharesRows, experiment: str
) -> tuple[list[_Set], list[LeftOut], list[str]]:
    """Return the sets that can be pooled, the runs that are left out, and notes on the sets.

    Where two sets share rows, the later set is pooled and the earlier set is left out.
    """
    kept: list[_Set] = []
    omitted, notes = [], []
    for earlier in reversed(all_sets):
        for later in kept:
            shared, note = shares_rows(*_comparable_runs(earlier, later))
            if shared:
                reason = f"on the set {earlier.title}, which shares rows with {later.title}"
                if earlier.fingerprint == later.fingerprint:
                    reason = f"on the set {earlier.title} with other weights, amounts or series"
                elif note:
                    reason = f"on the set {earlier.title}, which may share rows with {later.title}"
                    reason += f" ({note})"
                dropped = list(earlier.by_setup.values())
                omitted.append(_left_out(dropped, reason, experiment, earlier))
                break
            notes.append(note)
        else:
            kept.append(earlier)
    return kept[::-1], omitted, list(dict.fromkeys(filter(None, notes)))


def _comparable_runs(first: _Set, second: _Set) -> tuple[RunRecord, RunRecord]:
    """Pick one run from each of two test sets, to check whether the sets share rows.

    Runs of the same model are preferred, because equal scores can then reveal shared rows.
    """
    for setup, candidate in first.by_setup.items():
        if setup in second.by_setup:
            return candidate.runs[-1], second.by_setup[setup].runs[-1]
    return first.any_run, second.any_run


def _incomplete(
    sets: list[_Set], setup: _Setup, experiment: str, ranked_names: Sequence[str]
) -> LeftOut:
    """Describe a model that is left out of a ranking over several sets, as it lacks a run
    on some.
    """
    having = [one_set for one_set in sets if setup in one_set.by_setup]
    lacking = [one_set.title for one_set in sets if setup not in one_set.by_setup]
    last = having[-1]
    names = dict(zip(last.by_setup, _names(last, list(last.by_setup)), strict=True))
    name = names[setup]
    if name in ranked_names:
        # The bare name would say that a ranked candidate was left out.
        candidate = last.by_setup[setup]
        name = candidate.name if candidate.name != name else f"{name} with other params"
    reason = f"since {name} has no run on {listed(lacking, 4)}"
    return _left_out([one_set.by_setup[setup] for one_set in having], reason, experiment, last)


def _left_out(dropped: list[Candidate], reason: str, experiment: str, where: _Set) -> LeftOut:
    runs = [run for candidate in dropped for run in candidate.runs]
    see = shell_command("compare", [experiment], "--test-set", where.fingerprint)
    models = sorted({run.model for run in runs})
    return LeftOut(reason=reason, runs=len(runs), models=models, see=see)


def _common_classes(runs: Sequence[RunRecord]) -> list[str]:
    """Return the class names under which several runs' confusion matrices can be added up.

    Raise an error if a run has unknown counts, or if two-class and many-class runs are mixed.
    """
    for run in runs:
        if run.binary != runs[0].binary:
            problem = "has another number of classes"
        elif run.parts.keys() != runs[0].parts.keys():
            raise InputError(
                f"Runs {runs[0].id} and {run.id} have different labels, so their sets cannot be "
                f"pooled. Name sets with the same labels in {option('test_set')}."
            )
        elif any(cell.weight is None for cell in run.measurement.cells):
            problem = "has unknown counts"
        else:
            continue
        raise InputError(
            f"Run {run.id} of {quoted(run.model)} {problem}, so it cannot be pooled. Name the "
            "other models to pool them without it."
        )
    if runs[0].binary or runs[0].multi_label:
        return runs[-1].classes
    return list(dict.fromkeys(name for run in runs for name in run.classes))


def _recoded(run: RunRecord, classes: list[str]) -> Measurement:
    """Return a run's confusion matrix with its classes renumbered to match the list `classes`."""
    if run.multi_label:
        return run.measurement
    code = dict(enumerate([0, 1] if run.binary else map(classes.index, run.classes)))
    code[ABSTAINED] = ABSTAINED
    cells = [
        cell._replace(true=code[cell.true], predicted=code[cell.predicted])
        for cell in run.measurement.cells
    ]
    return run.measurement._replace(cells=cells)


def _pool_seeds(
    on_sets: list[Candidate], classes: list[str]
) -> tuple[list[Derived], list[list[Measurement]]]:
    """Add up one model's results over several test sets, separately for each training seed.

    Return each seed's summed results, and each seed's results on each set.
    Where the sets do not all have the same seeds, the seeds of each set are averaged first.
    """
    by_set = [{run.seed: [run] for run in candidate.runs} for candidate in on_sets]
    if any(by_seed.keys() != by_set[0].keys() for by_seed in by_set):
        by_set = [{None: list(candidate.runs)} for candidate in on_sets]
    sums, parts_by_seed = [], []
    for seed, (*_, last) in by_set[-1].items():
        parts = [
            pooled([_recoded(run, classes) for run in by_seed[seed]], len(by_seed[seed]))
            for by_seed in by_set
        ]
        whole = pooled(parts)._replace(out_of_fold=last.cross_validated)
        weighted = any(run.weighted for by_seed in by_set for run in by_seed[seed])
        summed = Derived.of(last, whole, classes, on_sets[0].terms)
        sums.append(replace(summed, seed=seed, weighted=weighted))
        parts_by_seed.append(parts)
    return sums, parts_by_seed


def _set_row(
    one_set: _Set, ranked: Sequence[Candidate], setup_of: dict[Candidate, _Setup]
) -> SetRow:
    return SetRow(
        test_set=one_set.fingerprint,
        name=one_set.name,
        rows=plain(one_set.any_run.measurement.rows),
        support=one_set.any_run.totals.support,
        values={
            candidate.name: one_set.by_setup[setup_of[candidate]].value for candidate in ranked
        },
    )


def _changes_of_order(
    sets: list[_Set], ranked: Sequence[Candidate], setup_of: dict[Candidate, _Setup]
) -> list[str]:
    """Return notes that name the test sets on which the best model overall does worse.

    Those are the sets where another model is ahead, or where the best model misses a limit of the
    plan, such as a least recall.
    """
    best = leader(ranked) or ranked[0]
    contenders = [other for other in ranked if other is best or not other.missed_floors]
    ahead_on, missed_on = defaultdict(list), []
    for one_set in sets:
        on_set = {candidate: one_set.by_setup[setup_of[candidate]] for candidate in contenders}
        first = max(contenders, key=lambda candidate: on_set[candidate].merit)
        if on_set[first].merit > on_set[best].merit:
            ahead_on[first.name].append(one_set.title)
        if on_set[best].missed_floors:
            missed_on.append(one_set.title)
    notes = []
    if ahead_on:
        leads = [f"{name} is ahead on {listed(titles, 4)}" for name, titles in ahead_on.items()]
        notes.append(f"The order changes from set to set: {listed(leads, 3)}.")
    if missed_on and not best.missed_floors:
        where = f"{counted(len(missed_on), 'set')} ({listed(missed_on, 4)})"
        notes.append(f"{best.name} misses a floor on {where}.")
    return notes
