"""`promote`, `demote`, `aliases` and `observe`."""

from typing import TYPE_CHECKING, Any, Unpack

from evallog import values
from evallog.api.base import Base, experiment_name, frame, messages, reference
from evallog.api.results import Observation, Result, Run
from evallog.errors import InputError, Refused
from evallog.inputs.options import FileKeywords, FileOptions
from evallog.records import Entry, Json
from evallog.store.writer import Writer
from evallog.wording import flag, quoted

if TYPE_CHECKING:
    import pandas as pd

ALIAS_COLUMNS = ("experiment", "alias", "run", "model", "threshold", "reason", "at", "by")


class Registry(Base):
    def promote(
        self, run: Run | str, *, reason: str, alias: str = "champion", require_better: bool = False
    ) -> Result:
        """Give a test run an alias, if it passes the gate. To roll back, promote the older run."""
        from evallog.audit.gate import pass_gate, superseded
        from evallog.protocol.recording import keep_refusal

        reason, alias = values.filled(reason, "--reason"), values.name(alias, "--alias")
        require_better = values.boolean(require_better, "--require-better")
        if "@" in alias:
            raise InputError(f"--alias {quoted(alias)} cannot hold an @; give the part after it.")
        # The gate is passed under the write lock, so nothing can change between it and the entry.
        with self._database.write() as writer:
            record = writer.find_run(reference(run))
            experiment, name = record.experiment, f"{record.experiment}@{alias}"
            held = {each["alias"]: each["run"] for each in writer.aliases(experiment)}.get(alias)
            if held == record.id:
                messages.info("Run %s already holds %s; nothing changed.", held, name)
                return _promotion(_last_promotion(writer, experiment, alias), record.threshold)
            try:
                comparison = pass_gate(writer, record, held, require_better=require_better)
            except Refused as error:
                refusal = error
                about = {"model": record.model, "run_id": record.id, "beta": record.beta}
                keep_refusal(
                    writer,
                    refusal,
                    experiment,
                    "promote",
                    threshold_source=record.threshold_source,
                    **about,
                )
            else:
                if caution := superseded(writer, record):
                    messages.warning("%s", caution)
                facts = {
                    "alias": alias,
                    "run_id": record.id,
                    "previous_run_id": held,
                    "reason": reason,
                }
                entry = writer.append("promotion", experiment, facts | {"comparison": comparison})
                return _promotion(entry, record.threshold)
        raise refusal

    def demote(self, alias: str, *, reason: str) -> Result:
        """Clear an alias, given as EXPERIMENT@ALIAS."""
        name, reason = values.filled(alias, "The alias"), values.filled(reason, "--reason")
        experiment, at, alias = name.rpartition("@")
        if not at:
            raise InputError(f"Name the alias as EXPERIMENT@ALIAS, such as {name}@champion.")
        with self._database.write() as writer:
            held = writer.holder(name)
            facts = {"alias": alias, "run_id": None, "previous_run_id": held, "reason": reason}
            entry = writer.append("demotion", experiment, facts)
        return Result(_alias_change(entry), f"Cleared {name}, which run {held} held.")

    def aliases(self, experiment: str | None = None) -> "pd.DataFrame":
        """Each alias that a run holds, with its threshold and why it was promoted."""
        return frame(self.alias_rows(experiment), ALIAS_COLUMNS)

    def alias_rows(self, experiment: str | None = None) -> list[Json]:
        """The same as `aliases`, as dicts."""
        with self._database.read() as reader:
            if experiment is not None:
                reader.require_plans(experiment := experiment_name(experiment))
            return reader.aliases(experiment)

    def observe(
        self,
        run: Run | str,
        *,
        events: int | None = None,
        alerts: int | None = None,
        confirmed: int | None = None,
        missed: float | None = None,
        days: float | None = None,
        batch: Any = None,
        note: str | None = None,
        **file_options: Unpack[FileKeywords],
    ) -> Observation:
        """Attach what a run did in deployment: counts, or a batch of new predictions."""
        from evallog.comparison.operations import compare_observation
        from evallog.protocol.observing import checked_counts, count_batch

        counts = {"events": events, "alerts": alerts, "confirmed": confirmed, "missed": missed}
        options = FileOptions.of(file_options)
        with self._database.read() as reader:
            record = reader.find_run(reference(run))
            terms = reader.terms_of(record)
        if batch is None:
            if options.in_use:
                raise InputError(f"{flag(options.in_use[0])} goes with --batch FILE.")
            facts = checked_counts(counts)
        elif given := [name for name, value in counts.items() if value is not None]:
            raise InputError(f"Give --batch or counts such as {flag(given[0])}, not both.")
        else:
            facts = count_batch(record, batch, options)
        facts |= {
            "run_id": record.id,
            "days": None if days is None else values.number(days, "--days", 1e-6, 1e6),
            "note": None if note is None else values.text(note, "--note"),
        }
        with self._database.write() as writer:
            earlier = writer.events(record.experiment, "observation")
            entry = next((each for each in earlier if facts.items() <= each.facts.items()), None)
            if entry:
                messages.info(
                    "Already on record. A new period with the same counts needs a --note."
                )
            entry = entry or writer.append("observation", record.experiment, facts)
        return Observation(compare_observation(record, terms, entry.facts), f"of run {record.id}")


def _last_promotion(writer: Writer, experiment: str, alias: str) -> Entry:
    return [
        each for each in writer.events(experiment, "promotion") if each.facts["alias"] == alias
    ][-1]


def _alias_change(entry: Entry) -> Json:
    facts = entry.facts
    shared = {name: facts[name] for name in ("experiment", "alias", "reason", "at", "by")}
    return shared | {"run": facts["run_id"], "previous": facts["previous_run_id"]}


def _promotion(entry: Entry, threshold: float | None) -> Result:
    data: Json = _alias_change(entry) | {
        "threshold": threshold,
        "comparison": entry.facts["comparison"],
    }
    sentence = f"Run {data['run']} holds {data['experiment']}@{data['alias']}."
    if data["previous"]:
        compared = data["comparison"]
        verdict = (
            compared["verdict"] if compared else "The two were measured on different sets or terms."
        )
        sentence += f" It follows run {data['previous']}. {verdict}"
    return Result(data, sentence)
