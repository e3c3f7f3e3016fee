"""`plan`, `record` and `retract`."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

from evallog import values
from evallog.api.base import Base, experiment_name, messages, reference
from evallog.api.results import Plan, Run
from evallog.errors import InputError, Refused
from evallog.inputs.options import FileKeywords, FileOptions, with_booleans
from evallog.records import TERMS, Json, PlanVersion
from evallog.wording import listed

if TYPE_CHECKING:
    from evallog.protocol.git import GitState

_RECOMMENDATION = (
    "A threshold that just meets a recall floor on validation truly meets it only about half the "
    "time. Add --recall-confidence 0.95 to leave room."
)


class Recording(Base):
    def plan(
        self,
        experiment: str,
        *,
        beta: float | None = None,
        rationale: str | None = None,
        metric: str | None = None,
        min_recall: float | None = None,
        recall_confidence: float | None = None,
        min_precision: float | None = None,
        max_alerts_per_day: float | None = None,
        events_per_day: float | None = None,
        deploy_prevalence: float | None = None,
        cost_fn: float | None = None,
        cost_fp: float | None = None,
        require_verified: bool | None = None,
        unset: str | Iterable[str] | None = None,
        amend: str | None = None,
    ) -> Plan:
        """Write down what is decided before test, or amend it. With no options, show the plan.

        An amendment keeps the terms that it does not name; `unset` removes one.
        """
        given = {name: value for name, value in locals().items() if name in TERMS}
        from evallog.protocol.planning import stated_terms

        experiment, stated = experiment_name(experiment), stated_terms(given, values.several(unset))
        if stated or rationale is not None or amend is not None:
            self._write_plan(experiment, stated, rationale, amend)
        with self._database.read() as reader:
            return _plan_result(reader.require_plans(experiment))

    def _write_plan(
        self, experiment: str, stated: Json, rationale: str | None, amend: str | None
    ) -> None:
        from evallog.protocol.planning import next_version
        from evallog.protocol.recording import keep_refusal

        try:
            if self._database.revision() is None:
                # Bad input must not leave a new, empty database behind.
                next_version(experiment, None, stated, rationale, amend)
            with self._database.write(create=True) as writer:
                current = next(reversed(writer.plans(experiment)), None)
                plan = next_version(experiment, current, stated, rationale, amend)
                if plan:
                    writer.append("plan", experiment, plan.to_facts())
                elif current and not _mention_wording(rationale, current.rationale):
                    messages.info("The plan already says that; nothing changed.")
        except Refused as refusal:
            with self._database.write(create=True) as writer:
                keep_refusal(writer, refusal, experiment, "plan", beta=stated.get("beta"))
            raise

    @cached_property
    def _git(self) -> "GitState":
        from evallog.protocol.git import GitState

        return GitState()

    def record(
        self,
        experiment: str,
        *,
        model: str,
        seed: int | None = None,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, Any] | None = None,
        note: str | None = None,
        validation: Any = None,
        test: Any = None,
        predictions: Any = None,
        test_set: str | None = None,
        threshold: float | None = None,
        threshold_source: str | None = None,
        threshold_from: Run | str | None = None,
        tp: int | None = None,
        fp: int | None = None,
        fn: int | None = None,
        tn: int | None = None,
        precision: float | str | None = None,
        recall: float | str | None = None,
        support: int | None = None,
        prevalence: float | str | None = None,
        split: str | None = None,
        beta: float | None = None,
        rationale: str | None = None,
        **file_options: Unpack[FileKeywords],
    ) -> Run:
        """Record one run, or raise `Refused`. Repeating it returns the first run.

        A split is a path, a DataFrame, or a pair of array-likes (labels, scores). Rates may be
        given as text, which keeps their trailing zeros.
        """
        given = locals()
        from evallog.protocol import planning, recording, reported
        from evallog.protocol.submission import Submission

        FileOptions.of(file_options)
        submission = Submission(
            experiment,
            model,
            files={"validation": validation, "test": test, "predictions": predictions},
            file_options=with_booleans(file_options),
            numbers={name: given[name] for name in reported.COUNTS + reported.RATES},
            threshold=threshold,
            source=threshold_source,
            threshold_from=None if threshold_from is None else reference(threshold_from),
            **{
                name: given[name]
                for name in ("split", "test_set", "seed", "params", "tags", "note")
            },
        ).cleaned()
        stated = planning.stated_terms({"beta": beta})
        run, added = recording.Recording(self._database, submission, stated, rationale).run(
            self._git
        )
        if not added:
            messages.info("Already on record as run %s; nothing was added.", run.id)
        _mention_wording(rationale, run.beta_rationale)
        for each in run.notes:
            messages.warning("%s", each)
        return Run(self._database, run, retracted=False)

    def retract(self, run: Run | str, *, reason: str) -> Run:
        """Withdraw a run. It stays in the log, and leaves lists and comparisons."""
        reason = values.filled(reason, "--reason")
        with self._database.write() as writer:
            record = writer.find_run(reference(run))
            experiment = record.experiment
            held = [
                f"{experiment}@{a['alias']}"
                for a in writer.aliases(experiment)
                if a["run"] == record.id
            ]
            if held:
                raise InputError(
                    f"Run {record.id} holds {listed(held)}. First promote another run, or clear it "
                    f"with `evallog demote {held[0]} --reason WHY`.",
                    "holds-alias",
                )
            if record.id in writer.retractions(experiment):
                messages.info("Run %s is already retracted; nothing changed.", record.id)
            else:
                writer.append("retraction", experiment, {"run_id": record.id, "reason": reason})
        return Run(self._database, record, retracted=True)


def _mention_wording(given: str | None, on_record: str) -> bool:
    differs = given is not None and values.text(given, "--rationale").strip() != on_record
    if differs:
        messages.warning("The plan keeps its own rationale. To reword it, use `plan --amend`.")
    return differs


def _plan_result(plans: list[PlanVersion]) -> Plan:
    latest = plans[-1]
    unguarded = 0 < (latest.terms.min_recall or 0) < 1 and latest.terms.recall_confidence is None
    more = {"versions": [plan.to_dict() for plan in plans], "notes": [_RECOMMENDATION] * unguarded}
    return Plan(latest.to_dict() | more, f"{latest.experiment}, version {latest.version}")
