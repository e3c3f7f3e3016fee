"""Reads the file of labels that `reveal` is given, and joins it to submitted scores by id."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets import fingerprints
from evallog.datasets.joins import shared_places
from evallog.datasets.predictions import Predictions, Rows
from evallog.entries.events import Submission, own_scale
from evallog.errors import InputError
from evallog.evaluation.revealing import with_labels
from evallog.inputs.columns.cells import natural_order
from evallog.inputs.gaps import lost_side_of_threshold
from evallog.inputs.options import FileOptions
from evallog.inputs.truth import read_truth

# These columns may come with the scores or with the labels. Each fills one field of `Rows`.
_FIELD_OF_OPTION = {"weight_col": "weights", "cluster_col": "clusters", "time_col": "times"}


class LabelFile:
    """A file of ids and labels, which is read once and joined to one submission at a time."""

    def __init__(self, options: FileOptions, submissions: Sequence[Submission]) -> None:
        self._asked, self._options = options, with_submitted_columns(options, submissions)
        known = [submission for submission in submissions if submission.classes_known]
        classes = list(dict.fromkeys(name for submission in known for name in submission.classes))
        first = (known or submissions)[0]
        # Scores that came without any label are merely assumed to be for the class "1".
        knows_positive = len(classes) <= 2 and (first.classes_known or first.classes[1] != "1")
        positive = first.classes[1] if knows_positive else None
        self.truth, self.notes = read_truth(options.truth, self._options, classes, positive)
        self.digest = fingerprints.of_labels(self.truth)

    def join(
        self, submission: Submission, scored: Predictions, validation: Rows | None
    ) -> tuple[Predictions, int]:
        """Return a submission's rows with labels, and how many labelled rows it did not score."""
        unlabelled, withheld = self._unmatched(submission, scored)
        truth = self._truth_for(submission, scored)
        test = with_labels(scored, truth, self._classes(submission, validation))
        if np.count_nonzero(np.bincount(test.labels, test.mass)) < 2:
            raise InputError(
                "The rows that have both a score and a label are all of one class, so nothing can "
                "be measured. Check the labels. Nothing was revealed."
            )
        dropped = submission.test.dropped + self.truth.dropped + unlabelled + withheld
        test = replace(test, dropped=dropped, lower_is_positive=submission.lower_is_positive)
        return test, withheld

    def _unmatched(self, submission: Submission, scored: Predictions) -> tuple[int, int]:
        """Count the submitted rows that have no label, and the labelled rows that have no score.

        Either kind is an error, unless the user asked to drop such rows.
        """
        assert scored.ids is not None and self.truth.ids is not None
        matched, _ = shared_places(scored.ids, self.truth.ids)
        unlabelled, withheld = len(scored) - len(matched), len(self.truth) - len(matched)
        if not len(matched):
            columns = listed(map(quoted, values.several((submission.columns or {}).get("id"))))
            raise InputError(
                f"None of the {counted(len(scored), 'submitted id')} is among the "
                f"{len(self.truth):,} that have labels. They were read from {columns or 'the id'}; "
                f"check the file and {option('id_col')}. Nothing was revealed."
            )
        if not unlabelled and not withheld:
            return 0, 0
        loss = self._lost_side(submission, scored, matched)
        if not self._asked.drop_missing:
            problems = []
            if unlabelled:
                problems.append(f"{counted(unlabelled, 'submitted id')} with no label")
            if withheld:
                problems.append(f"{counted(withheld, 'labelled id')} never submitted")
            if loss:
                raise InputError(
                    f"Some ids are unmatched: {listed(problems)}. Nothing was revealed. They "
                    f"cannot be left out, because that would remove {loss}. Complete the labels, "
                    "or label a random sample of those rows and say how many rows each labelled "
                    f"row stands for with {option('weight_col')}."
                )
            raise InputError(
                f"Some ids are unmatched: {listed(problems)}. Nothing was revealed. Complete the "
                f"labels, or leave such rows out of every run with {option('drop_missing', True)}; "
                "a set is revealed only once."
            )
        note = (
            f"Left out of every run: {counted(unlabelled, 'submitted row')} with no label, and "
            f"{counted(withheld, 'labelled row')} with no score."
        )
        if loss:
            note += f" That removed {loss}, so the metrics do not describe the whole set."
        if note not in self.notes:
            self.notes.append(note)
        return unlabelled, withheld

    def _lost_side(self, submission: Submission, scored: Predictions, matched: Any) -> str | None:
        """Return a description if nearly all alerts, or nearly all non-alerts, lack a label.

        Otherwise return None. `matched` holds the positions of the submitted rows that have a
        label.
        """
        if submission.threshold is None or self.truth.weights is not None:
            return None
        unlabelled = np.ones(len(scored), bool)
        unlabelled[matched] = False
        alerts = scored.decide(own_scale(submission.threshold, submission.lower_is_positive)) == 1
        return lost_side_of_threshold(alerts, unlabelled)

    def _truth_for(self, submission: Submission, scored: Rows) -> Rows:
        """Return the rows of the labels file, with only the extra columns that one submission
        needs.

        The extra columns are groups, weights, clusters and the like. They are kept if the user
        named them to `reveal`, or if the submission named them but its own file lacked them.
        """
        named, truth = submission.named or {}, self.truth
        groups = [name for name in named.get("group_col", ()) if name not in scored.groups]
        groups += self._asked.group_col
        for name in groups:
            if name not in truth.groups and name not in scored.groups:
                raise _column_lacking(submission, "group_col", name)
        priced_by = named.get("amounts", {})
        for name, keyword in priced_by.items():
            if name not in truth.amounts and name not in scored.amounts:
                raise _column_lacking(submission, keyword, name)
        changes: dict[str, Any] = {
            "amounts": {name: truth.amounts[name] for name in priced_by if name in truth.amounts},
            "groups": {name: group for name, group in truth.groups.items() if name in groups},
        }
        for keyword, field in _FIELD_OF_OPTION.items():
            name, came_with_scores = (
                getattr(self._asked, keyword),
                getattr(scored, field) is not None,
            )
            if not name and not came_with_scores and keyword in named:
                (name,) = named[keyword]
            from_labels = getattr(truth, field) if name == getattr(self._options, keyword) else None
            if name and not came_with_scores and from_labels is None:
                raise _column_lacking(submission, keyword, name)
            changes[field] = from_labels
        return replace(truth, **changes)

    def _classes(self, submission: Submission, validation: Rows | None) -> tuple[str, ...]:
        """Return the revealed run's classes, in the order that `record` would give them.

        With two classes, the submission's positive class stays the positive one.
        """
        truth, submitted = self.truth, submission.classes
        occurring = {truth.classes[code] for code in np.flatnonzero(np.bincount(truth.labels))}
        if submission.classes_known and len(submitted) == 2 and occurring <= set(submitted):
            return tuple(submitted)
        if submission.threshold is not None:
            if not truth.binary:
                expected = "two classes"
                if submission.classes_known:
                    expected += f", {listed(map(quoted, submitted))}"
                raise InputError(
                    f"Submission {submission.id} has one score a row, so {expected}, but the "
                    f"labels are {listed(map(quoted, sorted(occurring)), 6)}. Nothing was "
                    "revealed. Give each row one of the submission's two classes as its label."
                )
            return truth.classes
        if validation and not submission.threshold_from:
            occurring |= {validation.classes[code] for code in np.unique(validation.labels)}
        return tuple(dict.fromkeys([*sorted(occurring, key=natural_order), *submitted]))


def with_submitted_columns(options: FileOptions, submissions: Sequence[Submission]) -> FileOptions:
    """Add to `reveal`'s options the columns that submissions named, to look for in the labels."""
    named = [submission.named or {} for submission in submissions]

    def named_as(keyword: str) -> list[str]:
        return [name for columns in named for name in columns.get(keyword, ())]

    return replace(
        options,
        id_col=options.id_col or tuple(named[0].get("id_col", ())),
        group_col=tuple(dict.fromkeys([*options.group_col, *named_as("group_col")])),
        amounts={
            name: keyword
            for columns in named
            for name, keyword in columns.get("amounts", {}).items()
        },
        weight_col=options.weight_col or next(iter(named_as("weight_col")), None),
        cluster_col=options.cluster_col or next(iter(named_as("cluster_col")), None),
        time_col=options.time_col or next(iter(named_as("time_col")), None),
    )


def _column_lacking(submission: Submission, keyword: str, name: str) -> InputError:
    return InputError(
        f"Neither the labels nor submission {submission.id} have the column {quoted(name)} "
        f"({option(keyword)}). Add it to the labels. Nothing was revealed."
    )
