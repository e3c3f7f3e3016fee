"""The public class `Log`, with one method for each command. The rules are in `operations`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack
from weakref import WeakSet

from evallog import operations, results
from evallog.basics import values
from evallog.basics.messages import option
from evallog.basics.terms import PlanMetric, PromoteOn, Source, Split, Terms, Unit
from evallog.basics.values import Json, Moment, PathLike
from evallog.entries.events import RunRecord
from evallog.evaluation.descriptions import Descriptions
from evallog.evaluation.planning import PlanRequest
from evallog.evaluation.requests import Files, RunInfo
from evallog.inputs.options import FileKeywords, FileOptions, Names
from evallog.operations import artifact_files
from evallog.operations.git_state import GitState
from evallog.results import Run
from evallog.results.shapes import (
    ALIAS_COLUMNS,
    HISTORY_COLUMNS,
    AliasRow,
    HistoryRow,
    Kind,
    RunRow,
)
from evallog.store.database import Database
from evallog.store.listing import Listing, row_of
from evallog.store.location import Target

if TYPE_CHECKING:
    import pandas as pd


def connect(db: Target = None) -> "Log":
    """Open the log at a path or URL; by default EVALLOG_DB, else ./evallog.db.

    Nothing is created until the first write.
    """
    return Log(db)


def _reference(run: Run | str) -> str:
    return run.id if isinstance(run, Run) else values.filled(run, "The run")


class Log:
    """An evaluation log in SQLite or Postgres. Threads and processes may share it.

    A `run` is a `Run`, an id, a unique start of one, or EXPERIMENT@ALIAS. A moment is a date, a
    time or their ISO text; without a zone it is UTC.
    """

    def __init__(self, db: Target = None) -> None:
        self._database, self._git = Database(db), GitState()
        self._handed_out: WeakSet[operations.show.LazyRun] = WeakSet()

    def __repr__(self) -> str:
        return f"<evallog.Log at {self._database.location}>"

    def __reduce__(self) -> tuple[type[Self], tuple[Target]]:
        return type(self), (self._database.location.url,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the open connections. The log can still be used, and its results stay readable."""
        if self._handed_out:
            operations.show.detach(self._database, self._handed_out.copy())
        self._database.close()

    def _run(
        self,
        record: RunRecord,
        terms: Terms,
        retracted: bool = False,
        until: int | None = None,
        superseded_by: str | None = None,
    ) -> Run:
        rest = operations.show.LazyRun(self._database, record, terms, retracted, until)
        self._handed_out.add(rest)
        return Run(row_of(record, terms, retracted=retracted, superseded_by=superseded_by), rest)

    def plan(
        self,
        experiment: str,
        *,
        beta: float | None = None,
        rationale: str | None = None,
        metric: PlanMetric | None = None,
        min_recall: float | None = None,
        recall_confidence: float | None = None,
        min_precision: float | None = None,
        min_specificity: float | None = None,
        max_alerts_per_day: float | None = None,
        events_per_day: float | None = None,
        deploy_prevalence: float | None = None,
        cost_fn: float | None = None,
        cost_fp: float | None = None,
        cost_fn_col: str | None = None,
        cost_fp_col: str | None = None,
        unit: Unit | None = None,
        multi_label: bool | None = None,
        for_label: Names = None,
        require_verified: bool | None = None,
        promote_on: PromoteOn | None = None,
        max_test_looks: int | None = None,
        require_blind: bool | None = None,
        reviewer: Names = None,
        protect: Names = None,
        describe: Descriptions = None,
        unset: Names = None,
        amend: str | None = None,
    ) -> results.Plan:
        """Write or amend an experiment's plan, before test is seen. With no options, show it.

        - `beta`, `rationale`: above 1 where a miss costs more than a false alarm, and why.
        - `metric`: what thresholds are chosen by and candidates ranked by; F-beta by default.
        - `min_recall`, `min_precision`, `min_specificity`, `max_alerts_per_day`: floors to meet.
        - `recall_confidence`: leaves room, so that the recall floor holds on new data.
        - `events_per_day`, `deploy_prevalence`: what deployment looks like.
        - `cost_fn`, `cost_fp`: of one miss, and of one false alarm.
        - `cost_fn_col`, `cost_fp_col`: columns whose value in each row multiplies those costs,
          which are then 1 by default.
        - `unit`: incident counts stretches of positive rows and of alerts, in place of rows.
        - `multi_label`: a row may have several labels, each with a threshold of its own.
        - `for_label`: the labels whose own β, rationale or floors the other keywords give.
        - `require_verified`: refuse thresholds that are only declared.
        - `promote_on`: cross-validation lets such runs be promoted, where there is no test set.
        - `max_test_looks`: refuse any further candidate on one test set.
        - `require_blind`: refuse test runs that do not come from `submit` and `reveal`.
        - `reviewer`: all who may amend the plan, reveal, relabel, waive and approve from now on.
        - `protect`: aliases that need a reviewer's approval, as champion then always does.
        - `describe`: texts for the report's model card, by key: intended use, population, outcome,
          limits, or any other. They are no terms, and need no amendment. An empty text removes one.
        - `amend`: the reason for a new version. Terms that are not named stay.
        - `unset`: terms that the amendment removes.
        """
        terms = {
            "beta": beta,
            "metric": metric,
            "min_recall": min_recall,
            "recall_confidence": recall_confidence,
            "min_precision": min_precision,
            "max_alerts_per_day": max_alerts_per_day,
            "events_per_day": events_per_day,
            "deploy_prevalence": deploy_prevalence,
            "cost_fn": cost_fn,
            "cost_fp": cost_fp,
            "cost_fn_col": cost_fn_col,
            "cost_fp_col": cost_fp_col,
            "unit": unit,
            "multi_label": multi_label,
            "require_verified": require_verified,
            "min_specificity": min_specificity,
            "promote_on": promote_on,
            "max_test_looks": max_test_looks,
            "require_blind": require_blind,
        }
        asked = PlanRequest.of(
            experiment,
            terms,
            rationale,
            amend,
            unset,
            reviewer=reviewer,
            protect=protect,
            describe=describe,
            for_label=for_label,
        )
        return operations.plan.plan(self._database, asked)

    def record(
        self,
        experiment: str,
        *,
        model: str,
        seed: int | None = None,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        note: str | None = None,
        model_version: str | None = None,
        artifact: PathLike | None = None,
        artifact_sha256: str | None = None,
        validation: Any = None,
        test: Any = None,
        predictions: Any = None,
        test_set: str | None = None,
        threshold: float | None = None,
        threshold_source: Source | None = None,
        threshold_from: Run | str | None = None,
        tp: int | None = None,
        fp: int | None = None,
        fn: int | None = None,
        tn: int | None = None,
        precision: float | str | None = None,
        recall: float | str | None = None,
        support: int | None = None,
        prevalence: float | str | None = None,
        split: Split | None = None,
        beta: float | None = None,
        rationale: str | None = None,
        **file_options: Unpack[FileKeywords],
    ) -> Run:
        """Record one run of a model, or raise `Refused`. A repeated call returns the first run.

        - `model`, `params`: together a candidate, whose runs differ by `seed`.
        - `tags`, `note`: anything else to keep with the run.
        - `model_version`: one trained instance, such as a month's retraining.
        - `artifact`, `artifact_sha256`: the model's file or folder, or a URI with its hash.
        - `validation`, `test`: each a path, a DataFrame, or a pair (labels, scores). The
          threshold is chosen on validation. Give `validation` alone to leave test unseen.
        - `predictions`: one table with both splits, told apart by `split_col`.
        - `test_set`: names the set, where rows have no ids.
        - `threshold`, `threshold_source`: a threshold chosen elsewhere, and where.
        - `threshold_from`: the run whose threshold is applied. Its columns are read here too.
        - `tp`, `fp`, `fn`, `tn`: counts, in place of predictions.
        - `precision`, `recall`, `support`, `prevalence`: rates, in place of either. As text they
          keep their trailing zeros.
        - `split`: what counts or rates were measured on; test by default.
        - `beta`, `rationale`: make the plan, if there is none.
        - `file_options`: how tables are read.
        """
        files = Files(validation, test, predictions, FileOptions.of(file_options))
        info = RunInfo(
            experiment,
            model,
            seed=seed,
            params=params,
            tags=tags,
            note=note,
            split=split,
            test_set=test_set,
            threshold=threshold,
            source=threshold_source,
            threshold_from=values.optional(_reference, threshold_from),
            model_version=model_version,
            artifact=artifact_files.describe(artifact, artifact_sha256),
        ).checked()
        counts = {"tp": tp, "fp": fp, "fn": fn, "tn": tn, "support": support}
        numbers = {**counts, "precision": precision, "recall": recall, "prevalence": prevalence}
        plan = PlanRequest.of(experiment, {"beta": beta}, rationale)
        return self._run(
            *operations.record.record(self._database, info, files, numbers, plan, self._git)
        )

    def submit(
        self,
        experiment: str,
        *,
        model: str,
        test_set: str,
        test: Any = None,
        validation: Any = None,
        predictions: Any = None,
        seed: int | None = None,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        note: str | None = None,
        model_version: str | None = None,
        artifact: PathLike | None = None,
        artifact_sha256: str | None = None,
        threshold: float | None = None,
        threshold_source: Source | None = None,
        threshold_from: Run | str | None = None,
        beta: float | None = None,
        rationale: str | None = None,
        **file_options: Unpack[FileKeywords],
    ) -> results.Submitted:
        """Put `test` scores on record before their labels are known. This cannot be withdrawn.

        The scores need ids, and `test_set` names their rows for `reveal`. These are as for
        `record`: `model`, `seed`, `params`, `tags`,
        `note`, `model_version`, `artifact`, `artifact_sha256`, `validation`, `predictions`,
        `threshold`, `threshold_source`, `threshold_from`, `beta`, `rationale`, `file_options`.
        """
        files = Files(validation, test, predictions, FileOptions.of(file_options))
        info = RunInfo(
            experiment,
            model,
            seed,
            params,
            tags,
            note,
            test_set=values.name(test_set, option("test_set")),
            threshold=threshold,
            source=threshold_source,
            threshold_from=values.optional(_reference, threshold_from),
            model_version=model_version,
            artifact=artifact_files.describe(artifact, artifact_sha256),
        ).checked()
        plan = PlanRequest.of(experiment, {"beta": beta}, rationale)
        return operations.submit.submit(self._database, info, files, plan, self._git())

    def sample(
        self,
        experiment: str,
        *,
        test_set: str,
        data: Any,
        labels: int,
        output: PathLike,
        id_col: Names = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> results.Sampled:
        """Choose which rows of a `test_set` with open submissions to label, and close that set.

        - `data`: a table with the submitted ids, and whatever a labeller needs to see.
        - `labels`: how many rows to draw in all. A larger number later adds rows, and the same
          number writes the same rows again.
        - `output`: the CSV file for the added rows, in random order and without any scores.
        - `id_col`: the table's ids, if they are named otherwise than in the submissions.
        - `encoding`, `sheet`: of a text file, and of a workbook that has several.
        """
        asked = operations.sample.SampleRequest(
            experiment=values.experiment(experiment),
            test_set=values.name(test_set, option("test_set")),
            data=data,
            options=FileOptions.of({"id_col": id_col, "encoding": encoding, "sheet": sheet}),
            labels=labels,
            output=output,
        )
        return operations.sample.sample(self._database, asked)

    def reveal(
        self, experiment: str, *, test_set: str, **file_options: Unpack[FileKeywords]
    ) -> results.Revealed:
        """Turn every open submission on a `test_set` into a run, at once and only once.

        Of the `file_options`, `truth` is required: a table of ids and labels.
        """
        name, test_set = values.experiment(experiment), values.name(test_set, option("test_set"))
        options = FileOptions.of(file_options)
        runs, notes = operations.reveal.reveal(self._database, name, test_set, options)
        shown = [self._run(*revealed) for revealed in runs]
        return results.Revealed(experiment=name, test_set_name=test_set, runs=shown, notes=notes)

    def cross_validate(
        self,
        experiment: str,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        cv: Any = 5,
        groups: Any = None,
        model: str | None = None,
        params: Mapping[str, Any] | None = None,
        fit_params: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Run:
        """Fit a scikit-learn `estimator` to `X` and `y` fold by fold, and record the result.

        - `cv`: a number of stratified folds, any splitter, or the splits themselves.
        - `groups`: each row's cluster. No cluster then spans two folds.
        - `model`, `params`: by default the estimator's class, and what differs from its defaults.
          Your own `params` are added to the log, and change nothing in the estimator.
        - `fit_params`: arguments for the estimator's `fit`, such as `sample_weight`.
        - `more`: any other keyword of `record`.
        """
        terms = operations.record.check_before_fits(self._database, experiment, more, Log.record)
        keywords = operations.cross_validate.out_of_fold(
            estimator,
            X,
            y,
            cv=cv,
            groups=groups,
            model=model,
            params=params,
            fit_params=fit_params,
            keywords=more,
            terms=terms,
        )
        run = self.record(experiment, **keywords)
        operations.cross_validate.warn_of_replacement(self._database, run.id)
        return run

    def attach(
        self, run: Run | str, *, artifact: PathLike, artifact_sha256: str | None = None
    ) -> results.Attached:
        """Give a `run` that has none its `artifact`: a file, a folder, or a URI with its
        `artifact_sha256`.
        """
        return operations.artifact.attach(
            self._database, _reference(run), artifact, artifact_sha256
        )

    def check_artifact(self, run: Run | str, path: PathLike | None = None) -> results.ArtifactCheck:
        """Check whether the file or folder at `path` is a `run`'s artifact.

        Without a `path`, the artifact is looked for where it was when it was recorded.
        """
        return operations.artifact.check(self._database, _reference(run), path)

    def status(
        self, experiment: str | None = None, *, as_of: Moment | None = None
    ) -> results.Status:
        """Return the champion, leader, looks and open problems of one experiment, or of all.

        With `as_of`, the answer is what the log said at that moment.
        """
        return operations.status.status(self._database, experiment, as_of)

    def diff(self, a: Run | str, b: Run | str) -> results.Diff:
        """Return what differs from run `a` to run `b`, such as a champion and its challenger."""
        return operations.diff.diff(self._database, _reference(a), _reference(b))

    def errors(
        self,
        run: Run | str,
        *,
        data: Any = None,
        id_col: Names = None,
        label_col: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        by: Names = None,
        against: Run | str | None = None,
        split: Split = "validation",
        limit: int | None = None,
        for_label: str | None = None,
    ) -> "pd.DataFrame":
        """Return a DataFrame of the rows that a `run` gets wrong, the most confident first.

        - `data`: your own table, as a path or a DataFrame, whose columns are added to each row.
          It is joined by id or, if the run had no ids, by position.
        - `id_col`, `label_col`: its columns of ids and labels, if they are named otherwise than
          in the run. Its labels are checked against those on record.
        - `encoding`, `sheet`: of a text file, and of a workbook that has several.
        - `by`: columns for whose values the metrics are returned instead, with intervals.
        - `against`: an earlier run. The rows that `run` fixed and broke are returned instead.
        - `split`: the rows to read. Reading test rows goes on record.
        - `limit`: the most rows to return.
        - `for_label`: the one label of a multi-label run whose mistakes are wanted.
        """
        found = self.wrong_rows(
            run,
            data=data,
            id_col=id_col,
            label_col=label_col,
            encoding=encoding,
            sheet=sheet,
            by=by,
            against=against,
            split=split,
            limit=limit,
            for_label=for_label,
        )
        return operations.wrong_rows.as_frame(found)

    def wrong_rows(
        self,
        run: Run | str,
        *,
        data: Any = None,
        id_col: Names = None,
        label_col: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        by: Names = None,
        against: Run | str | None = None,
        split: Split = "validation",
        limit: int | None = None,
        for_label: str | None = None,
    ) -> results.WrongRows:
        """Return the same rows as `errors` does, as dicts, with a count of each kind of row."""
        reading = {"id_col": id_col, "label_col": label_col, "encoding": encoding, "sheet": sheet}
        asked = operations.wrong_rows.ErrorsRequest(
            run=_reference(run),
            against=values.optional(_reference, against),
            split=split,
            data=data,
            options=FileOptions.of(reading),
            by=list(dict.fromkeys(values.several(by))),
            limit=limit,
            for_label=for_label,
        )
        return operations.wrong_rows.errors(self._database, asked)

    def predictions(self, run: Run | str, split: Split = "validation") -> "pd.DataFrame":
        """Return a DataFrame of the labels, scores and decisions that the log keeps of a `run`.

        Rows that had ids come in the order of their `id_hash`, and have no `position`. Reading
        the test `split` goes on record.
        """
        return operations.wrong_rows.predictions(self._database, _reference(run), split)

    def relabel(
        self, experiment: str, *, test_set: str, reason: str, **file_options: Unpack[FileKeywords]
    ) -> results.Relabelled:
        """Correct the labels of a `test_set`, and measure its runs again at their thresholds.

        Of the `file_options`, `truth` is required: a table of ids with all of the labels, or only
        the corrected labels. The old runs stay in the log, superseded, with the `reason`.
        """
        name, test_set = values.experiment(experiment), values.name(test_set, option("test_set"))
        options = FileOptions.of(file_options)
        outcome = operations.relabel.relabel(self._database, name, test_set, reason, options)
        return outcome.result([self._run(run, terms) for run, terms in outcome.runs])

    def retune(
        self,
        run: Run | str,
        *,
        reason: str,
        validation: Any = None,
        **file_options: Unpack[FileKeywords],
    ) -> Run:
        """Choose a new threshold for the model of a `run` under the current plan, for a `reason`.

        It is chosen on the run's kept validation rows, or on the newer rows in `validation`, which
        the `file_options` say how to read. The new run has no test figure.
        """
        options = FileOptions.of(file_options)
        return self._run(
            *operations.retune.retune(self._database, _reference(run), reason, validation, options)
        )

    def size(
        self,
        experiment: str,
        *,
        width: float | None = None,
        difference: float | None = None,
        recall: float | None = None,
        precision: float | None = None,
        prevalence: float | None = None,
    ) -> results.Size:
        """Return how many positives and labelled rows a test set needs.

        - `width`: for a 95% interval of the plan's metric that is this wide from end to end.
        - `difference`: to show a gap of this size between two models four times in five.
        - `recall`, `precision`, `prevalence`: assumed rates, in place of the runs on record.
        """
        asked = operations.size.SizeRequest(width, difference, recall, precision, prevalence)
        return operations.size.size(self._database, experiment, asked)

    def retract(self, run: Run | results.Observation | str, *, reason: str) -> Any:
        """Withdraw a run or an observation, and return that `Run` or `Observation`.

        It stays in the log with the `reason`, and leaves lists, rankings and the audit.
        """
        run = run.id if isinstance(run, results.Observation) else _reference(run)
        if observation := operations.retract_observation.find_observation(self._database, run):
            return operations.retract_observation.retract(self._database, observation, reason)
        return self._run(
            *operations.registry.retract(self._database, _reference(run), reason), True
        )

    def show(self, run: Run | str, *, as_of: Moment | None = None) -> Run:
        """Return one `run`, with its intervals and audit findings.

        With `as_of`, an alias means its holder at that moment, and later entries are left out.
        """
        return self._run(*operations.show.find(self._database, _reference(run), as_of))

    def runs(
        self,
        experiment: str | None = None,
        *,
        model: str | None = None,
        split: Split | None = None,
        where: Names = None,
        sort: str | None = None,
        limit: int | None = None,
        as_of: Moment | None = None,
        retracted: bool = False,
        columns: Names = None,
    ) -> "pd.DataFrame":
        """Return the runs of one experiment or all as a DataFrame, newest first (`list`).

        Each param and tag is a column.

        - `model`, `split`: keep only the runs of this model, or on this split.
        - `where`: conditions such as "recall>=0.7" or "params.depth=6".
        - `sort`: a field to put the best first by; a leading minus reverses it.
        - `limit`: the most runs to return.
        - `as_of`: show the runs as they stood at this moment.
        - `retracted`: include retracted and superseded runs.
        - `columns`: the fields to return.
        """
        listing = Listing(experiment, model, split, where, sort, limit, as_of, retracted)
        return operations.query.runs_frame(self._database, listing, columns)

    def run_rows(
        self,
        experiment: str | None = None,
        *,
        model: str | None = None,
        split: Split | None = None,
        where: Names = None,
        sort: str | None = None,
        limit: int | None = None,
        as_of: Moment | None = None,
        retracted: bool = False,
    ) -> list[RunRow]:
        """Return the same runs as `runs` does, as the dicts that `list --json` prints."""
        listing = Listing(experiment, model, split, where, sort, limit, as_of, retracted)
        return operations.query.run_rows(self._database, listing)

    def compare(
        self,
        experiment: str,
        *candidates: Run | str | Iterable[Run | str],
        split: Split | None = None,
        test_set: Names = None,
        across: bool = False,
        shared_rows: bool = False,
        plan_version: int | None = None,
        as_of: Moment | None = None,
        draws: int | None = None,
        save: str | None = None,
    ) -> results.Comparison:
        """Rank an experiment's candidates by the plan's metric, and say how sure the winner is.

        - `candidates`: models or runs; by default, all.
        - `split`: test by default, and validation while there is no test run.
        - `test_set`: a name or fingerprint; by default, the latest set.
        - `across`: pool every set, or those that `test_set` lists.
        - `shared_rows`: rank runs on a part of a set with runs on the whole, on that part.
        - `plan_version`: under that version's terms.
        - `as_of`: as the log stood at this moment.
        - `draws`: resampling draws, 4,000 by default.
        - `save`: a note with which the result is kept in the history.
        """
        flat: list[Run | str] = []
        for given in candidates:
            flat += [given] if isinstance(given, str | Run) else given
        asked = operations.compare.RunFilter(
            split=split,
            test_sets=values.several(test_set),
            across=across,
            shared_rows=shared_rows,
            plan_version=plan_version,
            by_latest_run=True,
        )
        return operations.compare.compare(
            self._database, experiment, flat, asked, as_of, draws, save
        )

    def history(
        self,
        experiment: str | None = None,
        *,
        model: str | None = None,
        since: Moment | Run | None = None,
        kind: Kind | Iterable[Kind] | None = None,
    ) -> "pd.DataFrame":
        """Return what happened in one experiment or all as a DataFrame, oldest first.

        - `model`, `kind`: keep only the entries about this model, or of these kinds.
        - `since`: a moment, a run, or EXPERIMENT@ALIAS for that alias's last promotion.
        """
        rows = self.history_rows(experiment, model=model, since=since, kind=kind)
        return operations.query.frame(rows, HISTORY_COLUMNS)

    def history_rows(
        self,
        experiment: str | None = None,
        *,
        model: str | None = None,
        since: Moment | Run | None = None,
        kind: Kind | Iterable[Kind] | None = None,
    ) -> list[HistoryRow]:
        """Return the same entries as `history` does, as dicts that hold each comparison in full."""
        start = since.id if isinstance(since, Run) else since
        return operations.history.history(self._database, experiment, model, start, kind)

    def sql(self, query: str) -> "pd.DataFrame":
        """Run one SELECT `query` on the log, and return a DataFrame. The query cannot write."""
        columns, rows = self.sql_rows(query)
        return operations.query.frame(rows, columns)

    def sql_rows(self, query: str) -> tuple[list[str], list[Json]]:
        """Run one SELECT `query` as `sql` does, and return column names and rows as dicts."""
        return operations.query.sql(self._database, query)

    def approve(self, run: Run | str, *, reason: str) -> results.Approved:
        """Let a `run` take a protected alias, with the `reason` on record.

        Only a reviewer who did not record or submit the run may do so. The approval holds for the
        run's present threshold and artifact.
        """
        return operations.approve.approve(self._database, _reference(run), reason)

    def promote(
        self, run: Run | str, *, reason: str, alias: str = "champion", require_better: bool = False
    ) -> results.Promoted:
        """Give a test `run` an `alias`, if it passes the gate. To roll back, promote the older run.

        - `reason`: why the run is promoted. It stays on the record.
        - `require_better`: refuse unless the run clearly beats the alias's holder.
        """
        reference = _reference(run)
        return operations.promote.promote(self._database, reference, reason, alias, require_better)

    def demote(self, alias: str, *, reason: str) -> results.AliasChange:
        """Clear an `alias`, given as EXPERIMENT@ALIAS, with the `reason` on record."""
        return operations.registry.demote(self._database, alias, reason)

    def aliases(
        self, experiment: str | None = None, *, as_of: Moment | None = None
    ) -> "pd.DataFrame":
        """Return a DataFrame of the aliases, each with its run, threshold and reason.

        With `as_of`, these are the aliases that were held at that moment.
        """
        return operations.query.frame(self.alias_rows(experiment, as_of=as_of), ALIAS_COLUMNS)

    def alias_rows(
        self, experiment: str | None = None, *, as_of: Moment | None = None
    ) -> list[AliasRow]:
        """Return the same aliases as `aliases` does, as dicts."""
        return operations.registry.aliases(self._database, experiment, as_of)

    def observe(
        self,
        run: Run | str,
        *,
        events: int | None = None,
        alerts: int | None = None,
        confirmed: int | None = None,
        missed: float | None = None,
        audited: int | None = None,
        audit_found: int | None = None,
        days: float | None = None,
        batch: Any = None,
        note: str | None = None,
        for_label: str | None = None,
        **file_options: Unpack[FileKeywords],
    ) -> results.Observation:
        """Record what a `run`'s model did in service, and compare that with the run's results.

        - `events`, `alerts`, `confirmed`: cases scored, alerts raised, and those that were real.
        - `missed`: an estimate of the positives that raised none.
        - `audited`, `audit_found`: random non-alerts that were labelled, and those found real.
        - `batch`: new predictions in place of counts. They are read as the run's files were,
          unless the `file_options` say otherwise. Labels on the alerts alone give no recall.
        - `days`, `note`: the length of the period, and its name.
        - `for_label`: the one label of a multi-label run that the counts or the batch are of.
        """
        counts = operations.observe.StatedCounts(
            events, alerts, confirmed, missed, audited, audit_found
        )
        options, reference = FileOptions.of(file_options), _reference(run)
        return operations.observe.observe(
            self._database, reference, counts, batch, options, days, note, for_label
        )

    def audit(
        self,
        experiment: str | None = None,
        *,
        fail_on: Literal["error", "warning"] = "error",
        run: Run | str | None = None,
    ) -> results.Audit:
        """Check one experiment, or all, by every rule. A finding of `fail_on` or worse fails.

        With `run`, only that run is checked, so that other runs cannot fail a deployment's gate.
        """
        reference = values.optional(_reference, run)
        return operations.audit.audit(self._database, experiment, fail_on, reference)

    def waive(self, target: Run | str, rule: str, *, reason: str) -> results.Waived:
        """Accept the present findings of a `rule` on a `target`, a run or an experiment.

        They stay visible, with the `reason`.
        """
        return operations.audit.waive(self._database, target, rule, reason)

    def verify(self, *, head: str | None = None, recompute: bool = False) -> results.Verification:
        """Check that nothing in the log was altered: its hash chain, tables and kept rows.

        - `head`: a digest noted earlier, which must still be in the chain.
        - `recompute`: also replay thresholds and metrics from the kept predictions.
        """
        return operations.verify.verify(self._database, head, recompute)

    def report(
        self, experiment: str, output: PathLike, *, test_set: str | None = None
    ) -> results.Report:
        """Write an experiment's report to `output`: HTML, or Markdown if the name ends in .md.

        - `test_set`: the name or fingerprint of the set to rank on; by default, the current set.
        """
        return operations.report.report(self._database, experiment, output, test_set)

    def ui(
        self, *, host: str | None = None, port: int | None = None, no_browser: bool = False
    ) -> None:
        """Serve the log to a browser, read-only, until interrupted. It prints its address.

        - `host`: 127.0.0.1 by default. There is no login, so whoever reaches it reads the log.
        - `port`: 8642 by default; 0 takes any free one.
        - `no_browser`: do not open a browser window.
        """
        from evallog.web.server import serve

        serve(self._database, lambda url: print(url, flush=True), host, port, no_browser)

    def export(self, file: PathLike) -> results.Exported:
        """Write the whole log to one `file`, gzipped if its name ends in .gz."""
        return operations.archive.export(self._database, file)

    def import_log(self, file: PathLike) -> results.ImportedLog:
        """Read an exported `file` into an empty log, or into a log that it continues (`import`)."""
        return operations.archive.import_log(self._database, file)

    def copy(
        self,
        experiment: str,
        *,
        source: PathLike,
        run: Run | str | Iterable[Run | str] | None = None,
    ) -> results.Copied:
        """Record another log's runs again in this log, under the plan that `experiment` has here.

        A run that is turned down raises nothing: see the result's `refused`.

        - `source`: the other log's path or URL, or a file that `export` wrote.
        - `run`: the runs to copy; by default, all of the source's experiment of the same name.
        """
        named = [run] if isinstance(run, Run | str) else run or ()
        outcome = operations.copy_runs.copy(
            self._database, experiment, source, list(map(_reference, named))
        )
        return results.Copied(
            experiment=values.experiment(experiment),
            source=outcome.source,
            added=sum(copied.added for copied in outcome.runs),
            runs=[self._run(copied.run, copied.terms, copied.retracted) for copied in outcome.runs],
            refused=outcome.refused,
            notes=outcome.notes,
        )

    def import_table(
        self,
        experiment: str,
        file: Any,
        *,
        map: Mapping[str, str] | None = None,
        default: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        skip_malformed: bool = False,
        date_format: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> results.Imported:
        """Bring in a `file` or DataFrame of past runs, one a row, under an existing plan.

        Refused rows raise nothing: see the result's `refused` and `rows`.

        - `map`: from each of evallog's field names to the file's name for it.
        - `default`: values for runs that state none.
        - `dry_run`: say what would happen, and write nothing.
        - `skip_malformed`: list malformed runs instead of stopping.
        - `date_format`: for dates that are ambiguous, such as %d/%m/%Y.
        - `encoding`, `sheet`: of a text file, and of a workbook that has several.
        """
        job = operations.import_runs.Import(
            self._database, experiment, map, default, dry_run, skip_malformed
        )
        return job.table(file, encoding, sheet, date_format)

    def import_mlflow(
        self,
        experiment: str,
        uri: PathLike,
        *,
        from_experiment: str | None = None,
        map: Mapping[str, str] | None = None,
        default: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        skip_malformed: bool = False,
    ) -> results.Imported:
        """Bring in MLflow's runs, under an existing plan.

        - `uri`: an mlruns folder, a database or a tracking server.
        - `from_experiment`: MLflow's; by default the one of the same name, else the only one.
        - `map`, `default`, `dry_run`, `skip_malformed`: as for `import_table`.
        """
        job = operations.import_runs.Import(
            self._database, experiment, map, default, dry_run, skip_malformed
        )
        return job.mlflow(uri, from_experiment)

    def prune(
        self, experiment: str, *, split: Split | None = None, before: Moment | None = None
    ) -> results.Pruned:
        """Drop the kept predictions of an experiment's runs, except what an alias needs.

        With `split` or `before`, only of the runs on that split, or recorded before that moment.
        """
        return operations.prune.prune(self._database, experiment, split, before)

    def upgrade(self) -> results.Upgraded:
        """Bring the database to this version's schema, or create it (`db upgrade`)."""
        before, after = self._database.upgrade()
        return results.Upgraded(database=str(self._database.location), before=before, to=after)

    db_upgrade = upgrade
