"""`sample`: choose which rows of a submitted set to label, and put that draw on record.

A draw follows from what was submitted, so there is no luck to try again for. The same command
writes the same file again, and a larger budget adds rows to those that are drawn already.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from evallog.basics import progress, values
from evallog.basics.features import require_combination
from evallog.basics.messages import Placeholder, inform, option, warn
from evallog.basics.terms import ABSTAINED
from evallog.basics.values import PathLike
from evallog.basics.wording import counted, listed, quoted
from evallog.datasets.predictions import Predictions
from evallog.entries.events import Sample, Stratum, Submission
from evallog.errors import DatabaseError, InputError
from evallog.evaluation.weighing import drawn_by_stratum, packed_places
from evallog.inputs.columns.ids import Hashes
from evallog.inputs.options import FileOptions, passed_on
from evallog.inputs.rows_to_label import RowsToLabel, UnlabelledTable
from evallog.metrics import allocation
from evallog.metrics.strata import FEWEST_LABELS, Calibrating, ModelOutputs, divide
from evallog.operations.reveal import open_on_set, submissions_on_set
from evallog.operations.reviewers import keeping_refusal, require_reviewer
from evallog.results import Sampled
from evallog.results.shapes import StratumRow
from evallog.store import registry
from evallog.store.database import Database
from evallog.store.prediction_files import Loader
from evallog.store.reader import Reader
from evallog.transfer.output import output_path, replacing

# A seed has 64 bits, as the hash of an id has.
_SEED_DIGITS = 16


class SampleRequest(NamedTuple):
    """The arguments of `sample`, as the caller gave them."""

    experiment: str
    test_set: str
    data: Any
    options: FileOptions
    labels: int
    output: PathLike

    @property
    def command(self) -> list[str]:
        """Return the words of the shell command that makes this request."""
        data = os.fspath(self.data) if isinstance(self.data, str | os.PathLike) else "DATA_FILE"
        return [
            *("evallog", "sample", self.experiment, "--test-set", self.test_set, "--data", data),
            *("--labels", str(self.labels), "--output", os.fspath(self.output)),
            *passed_on(vars(self.options)),
        ]


class _OpenSet(NamedTuple):
    """An unlabelled test set, with the model outputs submitted for it and its samples for
    labelling.
    """

    submissions: list[Submission]
    samples: list[Sample]
    ids: Hashes
    # The ids of each submission's validation rows, where those have ids.
    validated: list[Hashes]
    models: list[ModelOutputs]
    classes: list[str]
    beta: float
    # The first sample of the same ids under another name or in another experiment, if any.
    elsewhere: Sample | None


def sample(database: Database, asked: SampleRequest) -> Sampled:
    """Draw rows to label until the set has the number asked for, and write the added rows."""
    asked = asked._replace(labels=values.whole(asked.labels, option("labels"), low=1))
    if asked.data is None or asked.output is None:
        raise InputError(
            f"Give the table of rows with {option('data', Placeholder('FILE'))}, and the file to "
            f"write with {option('output', Placeholder('FILE'))}."
        )
    path = output_path(asked.output, database, "the rows to label are written as .csv.", ".csv")
    while True:
        with suppress(_SetChanged):
            return _draw_and_write(database, asked, path)


def _draw_and_write(database: Database, asked: SampleRequest, path: Path) -> Sampled:
    """Make or repeat one draw and write its rows. The slow work is done without the write lock."""
    with keeping_refusal(database), database.read() as reader:
        require_reviewer(reader, asked.experiment, "sample", asked.command)
        open_set = _load(reader, asked)
    drawn = _on_record(open_set, asked) or _draw(open_set, asked)
    columns = [submission.columns or {} for submission in open_set.submissions]
    table = UnlabelledTable(asked.data, asked.options, columns)
    rows = _rows_of(drawn, open_set, table)
    replaced = _draw_in_existing_file(path, rows, open_set, table)
    if not drawn.entry:
        withheld = table.count_other_rows(open_set.ids, open_set.validated)
        drawn = replace(drawn, guarded_ids=rows.guarded_ids or None, withheld=withheld or None)
    # The file is opened first, so that a path which cannot be written closes no set.
    with replacing(path) as file:
        if drawn.entry:
            inform("This draw is on record already, so the same rows are written again.")
        else:
            drawn = _commit(database, asked, open_set, drawn)
        file.write(rows.csv)
    if replaced:
        warn(
            f"{path} held the rows of another draw, and now has only the rows of this draw. Both "
            "need labels. To write the other rows again, run `sample` with "
            f"{option('labels', replaced.labels)} and another {option('output')}."
        )
    return _result(drawn, open_set, rows, path)


class _SetChanged(Exception):
    """Raised when a test set changed in the log while `sample` was choosing its rows to label.

    The change is a new submission, another sample, or the revealing of the labels.
    """


def _load(reader: Reader, asked: SampleRequest) -> _OpenSet:
    """Load the outputs of a set's open submissions, or raise an error if it cannot be sampled."""
    plans = reader.require_plans(asked.experiment)
    submissions = open_on_set(reader, asked.experiment, asked.test_set)
    if not submissions:
        require_combination(plans[-1].terms, "sample")
        # This raises an error of its own if the set never had a submission.
        submissions_on_set(reader, asked.experiment, asked.test_set)
        raise InputError(
            f"The set {quoted(asked.test_set)} is revealed, so no rows can be added to it. To "
            "spend more labels, submit the models on fresh rows and sample those.",
            "already-revealed",
        )
    # Each submission will be measured under the plan as it was when the submission was made.
    terms = [plans[submission.plan_version - 1].terms for submission in submissions]
    for submitted_under in terms:
        require_combination(submitted_under, "sample")
    load, classes, models = Loader(reader), list[str](), []
    validated: dict[str | None, Hashes] = {}
    for submission in progress.tracked(submissions, "Loading the submissions"):
        rows = load(submission.test)
        if rows is None:
            raise DatabaseError(
                f"The scores of submission {submission.id} are missing from the log. Run `evallog "
                "verify` to see what else is damaged.",
                "database-damaged",
            )
        if rows.counts is not None:
            raise InputError(
                f"Each line of submission {submission.id} counts many cases, so single cases "
                "cannot be drawn. Submit one line for each case, under another set's name."
            )
        name, validation = _name_of(submission, submissions), load(submission.validation)
        if submission.validation and validation and validation.ids is not None:
            validated[submission.validation.rows] = validation.ids
        if all(len(other.classes) == 2 for other in submissions):
            classes = submission.classes
            models.append(_of_two_classes(name, submission, rows, validation))
        else:
            models.append(_of_many_classes(name, submission, rows, classes))
        assert rows.ids is not None
        ids = rows.ids
    same_ids = [
        known
        for known in registry.samples(reader)
        if known.fingerprint == submissions[0].test.fingerprint
    ]
    here = asked.experiment, asked.test_set
    samples = [known for known in same_ids if (known.experiment, known.test_set) == here]
    elsewhere = None if not same_ids or same_ids[0] in samples else same_ids[0]
    return _OpenSet(
        submissions, samples, ids, [*validated.values()], models, classes, terms[-1].beta, elsewhere
    )


def _name_of(submission: Submission, submissions: Sequence[Submission]) -> str:
    """Return a submission's model, with the submission's id if another has the same model."""
    namesakes = sum(other.model == submission.model for other in submissions)
    return submission.model if namesakes == 1 else f"{submission.model} ({submission.id})"


def _of_two_classes(
    name: str, submission: Submission, rows: Predictions, validation: Predictions | None
) -> ModelOutputs:
    calibrating = None
    if validation is not None and validation.scores is not None and validation.binary:
        calibrating = Calibrating(validation.scores, validation.labels == 1, validation.mass)
    return ModelOutputs(name, rows.decide(submission.cut), rows.scores, calibrating)


def _of_many_classes(
    name: str, submission: Submission, rows: Predictions, classes: list[str]
) -> ModelOutputs:
    """Return a multi-class model's predictions, coded by a list of classes shared among models.

    Any of the model's classes that `classes` lacks are appended to that list. The list begins with
    the class that the first model predicts most often.
    """
    predicted = rows.decide(submission.cut)
    if not classes:
        classes.append(rows.classes[np.bincount(predicted[predicted >= 0], minlength=1).argmax()])
    classes += [class_name for class_name in rows.classes if class_name not in classes]
    # ABSTAINED is -1, so it picks the last item, and stays ABSTAINED.
    shared_codes = np.array([*map(classes.index, rows.classes), ABSTAINED], np.int16)
    scores = None
    if rows.class_scores is not None and classes[0] in rows.classes:
        scores = -rows.class_scores[:, rows.classes.index(classes[0])]
    return ModelOutputs(name, shared_codes[predicted], scores)


def _on_record(open_set: _OpenSet, asked: SampleRequest) -> Sample | None:
    """Return the earlier sample of rows to label that has the size now requested.

    Return None if the request is for more rows than have been drawn so far. Raise an error for any
    other size, because a sample cannot shrink.
    """
    budget = min(asked.labels, len(open_set.ids))
    totals = {known.labels: known for known in open_set.samples}
    if budget in totals or budget > max(totals, default=0):
        return totals.get(budget)
    drawn = max(totals)
    raise InputError(
        f"{counted(drawn, 'row')} of {quoted(asked.test_set)} are drawn already, and a draw cannot "
        f"be undone. {option('labels')} is the number in all, so "
        f"{option('labels', drawn + budget)} adds {budget:,} rows. To write an earlier file again, "
        f"give {' or '.join(option('labels', total) for total in totals)}."
    )


def _draw(open_set: _OpenSet, asked: SampleRequest) -> Sample:
    """Choose the rows that bring a set's sample to the size asked for. Nothing is written yet."""
    progress.report("Choosing the rows")
    earlier, budget = open_set.samples, min(asked.labels, len(open_set.ids))
    strata = divide(open_set.models, open_set.classes, earlier[0].labels if earlier else budget)
    taken = drawn_by_stratum(earlier) or [np.empty(0, np.intp)] * len(strata.members)
    if earlier and strata.sizes.tolist() != [stratum.rows for stratum in earlier[0].strata]:
        raise InputError(
            "This version of evallog divides the set into other strata than the first draw had, so "
            "it cannot add rows. Use the version that made the first draw, or reveal the set."
        )
    fewest = np.maximum(allocation.fewest_labels(strata), [len(rows) for rows in taken])
    if budget < fewest.sum():
        raise InputError(
            f"{option('labels', budget)} is too few. The set has {len(fewest)} strata, and each "
            f"needs {FEWEST_LABELS} labels or all of its rows. Give at least {fewest.sum():,}; "
            "a useful comparison mostly takes a thousand or more."
        )
    binary = len(open_set.classes) == 2
    shares = allocation.shares_of_budget(strata, open_set.models, open_set.beta, binary=binary)
    counts = allocation.allocate(shares, fewest, strata.sizes, budget)
    seed, parts = _seed(open_set), []
    for name, rows, before, count in zip(*strata, taken, counts.tolist(), strict=True):
        left = np.delete(rows, np.searchsorted(rows, before))
        added = allocation.draw(left, open_set.ids, int(seed, 16), count - len(before))
        parts.append(Stratum(name, len(rows), count, packed_places(added)))
    return Sample(
        experiment=asked.experiment,
        test_set=asked.test_set,
        fingerprint=open_set.submissions[0].test.fingerprint,
        seed=seed,
        strata=parts,
    )


def _seed(open_set: _OpenSet) -> str:
    """Return the seed of a set's draws, which nobody can choose, and which a set keeps for good.

    It is a digest of the submitted scores. So a copy of the log draws the same rows, while no
    model can be fitted to the rows that will be drawn: changing its scores changes the draw.
    """
    if first := open_set.elsewhere or next(iter(open_set.samples), None):
        return first.seed
    outputs = sorted({str(submission.test.outputs) for submission in open_set.submissions})
    fingerprint = open_set.submissions[0].test.fingerprint
    return values.digest(["sample", fingerprint, outputs])[:_SEED_DIGITS]


def _rows_of(drawn: Sample, open_set: _OpenSet, table: UnlabelledTable) -> RowsToLabel:
    """Return the rows that one draw added, in a random order that does not show their strata."""
    places = np.concatenate(drawn_by_stratum([drawn]))
    # The order needs numbers of its own: those that drew the rows are lowest in the large strata.
    shuffle_seed = int(values.digest(["order", drawn.seed])[:_SEED_DIGITS], 16)
    places = places[np.argsort(allocation.lottery(open_set.ids[places], shuffle_seed))]
    scores = [model.scores[places] for model in open_set.models if model.scores is not None]
    return table.rows_to_label(open_set.ids[places], scores)


def _draw_in_existing_file(
    path: Path, rows: RowsToLabel, open_set: _OpenSet, table: UnlabelledTable
) -> Sample | None:
    """Return the other draw whose rows the output file holds, or None if it holds no other rows.

    Raise an error if the file has any content that `sample` could not write again, since that may
    be labels that someone has typed.
    """
    if not os.path.isfile(path) or not (size := path.stat().st_size):
        return None
    draws: dict[bytes, Sample | None] = {
        _rows_of(known, open_set, table).csv: known for known in open_set.samples
    }
    draws[rows.csv] = None
    worth_reading = size in map(len, draws) and os.access(path, os.R_OK)
    if worth_reading and (content := path.read_bytes()) in draws:
        return draws[content]
    raise InputError(
        f"{path} exists, and may hold labels that would be lost. Name another file with "
        f"{option('output')}, or remove this one."
    )


def _commit(database: Database, asked: SampleRequest, open_set: _OpenSet, drawn: Sample) -> Sample:
    """Append a draw to the log, or raise `_SetChanged` if the set is no longer as it was read."""
    with keeping_refusal(database), database.write() as writer:
        require_reviewer(writer, asked.experiment, "sample", asked.command)
        submissions = open_on_set(writer, asked.experiment, asked.test_set)
        samples = registry.samples(writer, asked.experiment, asked.test_set)
        if (submissions, samples) != (open_set.submissions, open_set.samples):
            raise _SetChanged
        return writer.append(drawn)


def _result(drawn: Sample, open_set: _OpenSet, rows: RowsToLabel, path: Path) -> Sampled:
    notes = []
    if rows.hidden:
        notes.append(
            f"Left out {listed(map(quoted, rows.hidden), 6)}, so that the models' outputs cannot "
            "sway whoever labels the rows."
        )
    if drawn.withheld:
        notes.append(
            f"The table has {counted(drawn.withheld, 'row')} that no submission scored. They "
            "cannot be drawn, and leaving out hard rows flatters a model, so the runs will get the "
            "finding rows-withheld. Waive it if those rows are no part of this set."
        )
    if first := open_set.elsewhere:
        notes.append(
            f"These ids were first sampled as {quoted(first.test_set)} in "
            f"{quoted(first.experiment)}. Rows keep their places in the random order, so this "
            "draw shares rows with that one."
        )
    classes_known = all(submission.classes_known for submission in open_set.submissions)
    return Sampled(
        experiment=drawn.experiment,
        test_set_name=drawn.test_set,
        file=str(path),
        rows=drawn.rows,
        labels=drawn.labels,
        written=sum(map(len, drawn_by_stratum([drawn]))),
        submissions=[submission.id for submission in open_set.submissions],
        classes=open_set.classes if classes_known else [],
        strata=[
            StratumRow(name=stratum.name, rows=stratum.rows, labels=stratum.labels)
            for stratum in drawn.strata
        ],
        sampled_at=drawn.at,
        sampled_by=drawn.by,
        notes=notes,
    )
