"""Counts the looks at a test set: how many candidate models have been tried on its rows.

Uses in any experiment, and under any name of the set, are included. Each use of the rows is a
`Touch`, and `looks_among` says which uses count as looks.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from evallog.basics.values import one_spelling
from evallog.datasets.identity import same_submitted_scores
from evallog.datasets.policies import reuses_rows, shares_looks
from evallog.datasets.relation import KnownSet, Relation, relate, scores_within
from evallog.datasets.sketches import PROFILE_KEY
from evallog.entries.events import (
    DataSet,
    Inspection,
    ObservedCounts,
    Promotion,
    RunRecord,
    Submission,
)
from evallog.results.shapes import Look
from evallog.store import registry, touches
from evallog.store.abridged import AbridgedExperiment
from evallog.store.experiment import is_same_model
from evallog.store.reader import Reader
from evallog.store.touches import Touch

if TYPE_CHECKING:
    from evallog.datasets.predictions import Rows
    from evallog.store.prediction_files import Loader

# Something that is about to be written has no entry yet, and comes after everything on record.
UNWRITTEN = 2**63

Touching = RunRecord | Submission | ObservedCounts


def candidate_behind(touch: Touch) -> Hashable:
    """Return a key that is equal for all uses of a test set by one candidate, whatever the seed."""
    if touch.rescores:
        return touch.model, touch.rescores
    return touch.model, one_spelling(touch.params), touch.version


def looks_among(uses: Iterable[Touch]) -> list[Touch]:
    """Return the uses of a test set that count as a look, which is a new model tried on the set.

    Give the uses oldest first. A candidate model takes one look, however many seeds it has. Other
    scores under the same candidate and seed come from another model, so they take another look. A
    model that was promoted earlier is no new candidate, so its first scores on the set take no
    look.
    """
    # By candidate and way of use, and then by seed, the different outputs seen so far.
    outputs: dict[Hashable, dict[int | None, set[str]]] = defaultdict(lambda: defaultdict(set))
    taken: dict[Hashable, int] = defaultdict(int)
    looks = []
    for touch in uses:
        candidate = candidate_behind(touch)
        # One model has other digests on other parts of a set, as in each week's batch of a month.
        like_a_test = touch.used_as == "test" or touch.other_scores_than_tested
        way = None if like_a_test else (touch.used_as, touch.fingerprint)
        by_seed = outputs[candidate, way]
        by_seed[touch.seed].add(touch.outputs)
        models = len(by_seed[touch.seed])
        if touch.rescores:
            # A rescoring that names no seed is of one of the seeds that others name.
            models = max(len(seen | by_seed.get(None, set())) for seen in by_seed.values()) - 1
        if models > taken[candidate]:
            taken[candidate] += 1
            looks.append(touch)
    return looks


def shown(looks: Iterable[Touch]) -> list[Look]:
    """Return, for display, each look at a test set: its experiment, model, author and time."""
    return [
        Look(experiment=look.experiment, model=look.model, by=look.by, at=look.at) for look in looks
    ]


class Looks:
    """Answers which models have been tried on a test set's rows, and how else the rows were used.

    Each new model that is tried is a *look* at the test set. The log's sets are read only once.
    """

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def at(self, tested: RunRecord | Submission, until: int | None = None) -> list[Look]:
        """Return the looks (the models tried so far) at the test set of a run or a blind
        submission.

        With `until`, only the log's entries up to that number are counted.
        """
        return shown(looks_among(self.touches(KnownSet.of(tested), until=until)))

    def authors(
        self,
        tested: RunRecord | Submission,
        experiment: AbridgedExperiment,
        until: int | None = None,
    ) -> list[str]:
        """Return who took each look that `at` gives, without reading an experiment's omitted runs.

        An omitted candidate has no seed twice, so it takes one look, unless it has other uses too.
        """
        uses = self.touches(KnownSet.of(tested), until=until, abridged=experiment)
        looks = [(look.entry, look.by) for look in looks_among(uses)]
        ids = {touch.id for touch in uses if touch.used_as == "test"}
        omitted = [runs for runs in experiment.omitted if runs.beside.id in ids]
        first_uses: dict[Hashable, tuple[int, str]] = {}
        for runs in omitted:
            run_uses = zip(runs.entries, runs.authors, strict=True)
            for candidate, use in zip(runs.candidates, run_uses, strict=True):
                if first_uses.setdefault(candidate, use) > use:
                    first_uses[candidate] = use
        if any(
            (use.model, one_spelling(use.params), use.version, "test") in first_uses for use in uses
        ):
            return [look["by"] for look in self.at(tested, until)]
        return [by for _, by in sorted([*looks, *first_uses.values()])]

    def touches(
        self,
        test_set: KnownSet,
        new: Touching | None = None,
        until: int | None = None,
        abridged: AbridgedExperiment | None = None,
    ) -> list[Touch]:
        """Return every use of a test set's rows, oldest first, and `new` last if that is given.

        Last month's test set may serve as this month's validation. So uses as validation count
        only once a later run or submission has made the rows a test set again. The runs that an
        `abridged` experiment omits are left out.
        """
        found = self._tests(test_set, None if isinstance(new, ObservedCounts) else new, abridged)
        last_entry = UNWRITTEN if until is None else until
        last_test = max((touch.entry for touch in found if touch.entry <= last_entry), default=0)
        found += [touch for touch in self._validations(test_set) if touch.entry < last_test]
        tests = [touch for touch in found if touch.used_as == "test" and touch.entry <= last_entry]
        batches = [
            (observation, observation.entry)
            for observation, batch in self._batches
            if reuses_rows(self._relate(batch, test_set))
        ]
        if isinstance(new, ObservedCounts):
            batches.append((new, UNWRITTEN))
        for observation, entry in batches:
            touch = self._batch_touch(observation, entry)
            differs = self._has_other_scores(observation, touch, tests, new)
            found.append(touch._replace(other_scores_than_tested=differs))
        by_then = [touch for touch in found if touch.entry <= last_entry]
        return sorted(by_then, key=lambda touch: touch.entry)

    def test_sets_in(self, observation: ObservedCounts) -> list[KnownSet]:
        """Return the experiment's test sets that are mostly the same rows as a batch from
        service.
        """
        batch = _batch_set(observation)
        known = [*self._test_sets, *map(KnownSet.of, self.open_submissions)]
        return [
            test_set
            for test_set in known
            if batch
            and test_set.experiment == observation.experiment
            and reuses_rows(self._relate(batch, test_set))
        ]

    def is_test_set(self, validation: KnownSet) -> bool:
        """Return whether some validation rows are a test set of any run or open submission."""
        known = (*self._test_sets, *map(KnownSet.of, self.open_submissions))
        return any(reuses_rows(self._relate(validation, test_set)) for test_set in known)

    def inspections(self, test_set: KnownSet) -> list[Touch]:
        """Return each time that someone inspected the single rows of a test set, oldest first.

        An inspection tries no new model, so it does not count against the plan's limit on test
        looks.
        """
        found = []
        for inspection, run in self._inspections:
            if inspection.split == "test" or run.stands_for_test:
                shown_rows = shares_looks(self._relate(test_set, KnownSet.of(run)))
            else:
                validation = KnownSet.validation_of(run)
                assert validation is not None
                shown_rows = reuses_rows(self._relate(validation, test_set))
            if shown_rows:
                touch = Touch.of(run)._replace(entry=inspection.entry)
                found.append(touch._replace(by=inspection.by, at=inspection.at))
        return found

    @cached_property
    def _inspections(self) -> list[tuple[Inspection, RunRecord]]:
        inspections = registry.inspections(self._reader)
        ids = {inspection.run_id for inspection in inspections}
        runs = registry.runs_by_id(self._reader, ids)
        return [(inspection, runs[inspection.run_id]) for inspection in inspections]

    def experiments_using(self, test_set: KnownSet) -> set[str]:
        """Return the experiments that use a test set's rows in any way, also as validation."""
        uses = [*self.touches(test_set), *self._validations(test_set)]
        return {touch.experiment for touch in uses}

    def other_set_behind(self, test_set: KnownSet) -> tuple[KnownSet, Relation] | None:
        """Return another test set whose uses count against this set's limit on looks, or None.

        A look is a model tried on the set. How the two sets are related is returned too, so that a
        message can explain the count. A set that is only presumed to be the same rows is preferred.
        A set that merely overlaps is returned only if no run was tested on exactly this set.
        """
        matches = [
            (other, relation)
            for other in (*self._test_sets, *map(KnownSet.of, self.open_submissions))
            if (other.data.fingerprint, other.name) != (test_set.data.fingerprint, test_set.name)
            and shares_looks(relation := self._relate(test_set, other))
        ]
        presumed = [(other, found) for other, found in matches if found.match == "presumed"]
        on_record = {other.data.fingerprint for other in self._test_sets}
        if not presumed and test_set.data.fingerprint in on_record:
            return None
        return next(iter(presumed or matches), None)

    def grow_with(self, test_set: KnownSet, fingerprints: Collection[str]) -> bool:
        """Return whether testing on a set with one of these fingerprints also uses a given test
        set.

        Such a run adds to the count of models that were tried on the given set.
        """
        fingerprint = test_set.data.fingerprint
        # The same rows may be on record under other names, which bare totals can match.
        forms = self._forms_of(test_set)
        forms += [known for known in self._test_sets if known.data.fingerprint == fingerprint]
        others = (other for other in self._test_sets if other.data.fingerprint in fingerprints)
        return any(shares_looks(self._relate(form, other)) for other in others for form in forms)

    @cached_property
    def open_submissions(self) -> list[Submission]:
        """Return the submissions of every experiment that still wait for their labels."""
        return registry.open_submissions(self._reader)

    @cached_property
    def _first_runs(self) -> list[RunRecord]:
        return touches.first_runs_with_rows(self._reader)

    @cached_property
    def _test_sets(self) -> list[KnownSet]:
        """Return every set that a run was tested on, once for each experiment, name and size."""
        with_rows = {
            (run.experiment, run.data.fingerprint): KnownSet.of(run)
            for run in self._first_runs
            if run.tested
        }
        found = []
        for experiment, fingerprint, name, rows, support in touches.tested_sets(self._reader):
            totals = KnownSet(DataSet(fingerprint, summary=True), name, 0, 0, experiment)
            known = with_rows.get((experiment, fingerprint), totals)
            found.append(known._replace(name=name, rows=round(rows), support=round(support)))
        return found

    @cached_property
    def _validation_sets(self) -> list[KnownSet]:
        known = filter(None, map(KnownSet.validation_of, self._first_runs))
        return list({validation.data.fingerprint: validation for validation in known}.values())

    @cached_property
    def _batches(self) -> list[tuple[ObservedCounts, KnownSet]]:
        observations = registry.observations(self._reader)
        return [(seen, batch) for seen in observations if (batch := _batch_set(seen))]

    def _relate(self, first: KnownSet, second: KnownSet) -> Relation:
        return relate(first, second, self._kept_rows)

    def _kept_rows(self, data: DataSet) -> "Rows | None":
        return self._loader.rows(data)

    @cached_property
    def _loader(self) -> "Loader":
        # Arrow loads only where sketches cannot show whether a small set is part of a large one.
        from evallog.store.prediction_files import Loader

        return Loader(self._reader)

    def _forms_of(self, test_set: KnownSet) -> list[KnownSet]:
        """Return a list of a test set and, if it has no ids, any logged copy of its rows with ids.

        Only ids can show that a smaller set, or a submission that awaits labels, has the same rows.
        """
        if "ids" in test_set.data.sketches:
            return [test_set]
        with_ids = (
            other
            for other in self._test_sets
            if "ids" in other.data.sketches and relate(test_set, other).clue == "order"
        )
        return [test_set, *islice(with_ids, 1)]

    def _tests(
        self,
        test_set: KnownSet,
        new: RunRecord | Submission | None,
        abridged: AbridgedExperiment | None,
    ) -> list[Touch]:
        """Return a record of use for each run and each unrevealed submission on a test set.

        `new` is a run or submission that is not in the log yet, and is included if given.
        """
        forms = self._forms_of(test_set)
        alike = {
            (other.experiment, other.data.fingerprint)
            for other in self._test_sets
            if any(shares_looks(self._relate(form, other)) for form in forms)
        }
        fingerprints = {fingerprint for _, fingerprint in alike}
        on_sets = touches.tests_on(self._reader, fingerprints, abridged)
        found = [touch for touch in on_sets if (touch.experiment, touch.fingerprint) in alike]
        first_test = min((touch.entry for touch in found), default=UNWRITTEN)
        waiting = []
        for submission in self.open_submissions:
            relations = (self._relate(form, KnownSet.of(submission)) for form in forms)
            clues = {relation.clue for relation in relations if shares_looks(relation)}
            # A submission that is only numbered like a set on record is taken for a later period.
            if clues and (clues != {"numbering"} or submission.entry < first_test):
                waiting.append(submission)
        if isinstance(new, Submission):
            waiting.append(new)
        models = {submission.model for submission in waiting}
        ids = [touch.id for touch in found if touch.model in models]
        runs = list(registry.runs_by_id(self._reader, ids).values())
        if isinstance(new, RunRecord):
            runs.append(new)
            found.append(Touch.of(new))
        found += [_submission_touch(submission, runs) for submission in waiting]
        return [touch if touch.entry else touch._replace(entry=UNWRITTEN) for touch in found]

    def _validations(self, test_set: KnownSet) -> Iterator[Touch]:
        """Yield a record of use for each run that had a test set's rows as its validation rows."""
        reused = {
            validation.data.fingerprint
            for validation in self._validation_sets
            if reuses_rows(relate(validation, test_set))
        }
        for run in touches.runs_validated_on(self._reader, reused) if reused else ():
            # A run that took its threshold from a source run did not use these rows itself.
            if (rows := run.validation) and not run.threshold_from and not run.stands_for_test:
                outputs = str(rows.scores or rows.outputs)
                touch = Touch.of(run)._replace(fingerprint=rows.fingerprint, outputs=outputs)
                yield touch._replace(used_as="validation")

    def _has_other_scores(
        self, observation: ObservedCounts, batch: Touch, tests: list[Touch], new: Touching | None
    ) -> bool:
        """Return whether a model scored a test set's rows differently in service than in its runs.

        A difference suggests that another model was tried under the same name. The answer is False
        for a promoted model: its scores in service may differ a little from scores that are
        computed later, and it is no new candidate in either case.
        """
        observed = observation.data
        if batch.rescores or observed is None or observed.scores is None:
            return False
        wanted = candidate_behind(batch), batch.seed, batch.fingerprint
        runs = [
            new if touch.entry == UNWRITTEN else self._reader.run(touch.id)
            for touch in tests
            if (candidate_behind(touch), touch.seed, touch.fingerprint) == wanted
        ]
        tested = [run.data for run in runs if isinstance(run, RunRecord) and run.data.scores]
        return bool(tested) and not any(_same_scores(observed, data) for data in tested)

    def _batch_touch(self, observation: ObservedCounts, entry: int) -> Touch:
        """Return the record that a model used some rows, given a batch that it scored in
        service.
        """
        run, rows = self._reader.run(observation.run_id), observation.data
        assert run and rows
        promotions = self._reader.events(run.experiment, Promotion)
        promoted = {promotion.run_id for promotion in promotions if promotion.entry < entry}
        holders = registry.runs_by_id(self._reader, promoted).values()
        holder = next((holder for holder in holders if is_same_model(run, holder)), None)
        return Touch.of(run)._replace(
            entry=entry,
            by=observation.by,
            at=observation.at,
            rescores=run.rescores or (holder.first_id if holder else None),
            fingerprint=rows.fingerprint,
            outputs=str(rows.scores or observation.batch),
            used_as="batch",
        )


def _same_scores(first: DataSet, second: DataSet) -> bool:
    """Return whether two files of the same rows have the same scores, but for rounding."""
    if first.scores == second.scores or scores_within(first, second):
        return True
    if PROFILE_KEY not in first.sketches or PROFILE_KEY not in second.sketches:
        return False
    from evallog.datasets.profiles import SAME_SCORES, ScoreProfiles

    return bool(ScoreProfiles([first, second]).distances_to_earlier(1)[0] <= SAME_SCORES)


def _batch_set(observation: ObservedCounts) -> KnownSet | None:
    """Describe the labelled rows of a batch from service as a set, or return None if it
    has none.
    """
    if observation.data is None:
        return None
    rows = observation.alerts if observation.missed is None else observation.events
    support = (observation.confirmed or 0) + (observation.missed or 0)
    return KnownSet(observation.data, None, round(rows or 0), round(support))


def _submission_touch(submission: Submission, runs: Iterable[RunRecord]) -> Touch:
    """Return the record that a submission, which still awaits its labels, used a test set.

    If one of `runs` has the same scores, the record takes that run's hash of the scores, so that
    the two count as one use. A run's hash includes the labels, so it never equals a submission's.
    """
    touch = Touch.of(submission)
    for run in runs:
        same_file = run.data.outputs == submission.test.outputs
        if same_file or same_submitted_scores(submission.test, run.data):
            return touch._replace(outputs=Touch.of(run).outputs)
    return touch


def looks_at(reader: Reader, data: DataSet) -> list[Look]:
    """Return the looks at a logged test set: one record for each new model that was tried on it."""
    ledger = Looks(reader)
    for known in ledger._test_sets:
        if known.data.fingerprint == data.fingerprint:
            return shown(looks_among(ledger.touches(known._replace(data=data))))
    return []
