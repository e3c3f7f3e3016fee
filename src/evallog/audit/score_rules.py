"""Rules about what a run's scores mean."""

from collections.abc import Iterator

from evallog.audit.context import AuditContext, Found
from evallog.basics.wording import estimate
from evallog.comparison.details import lacks_score_quality, score_quality
from evallog.entries.events import RunRecord, ScoreQuality
from evallog.results.shapes import Estimate

# A figure that is within this factor of 1 changes few decisions, however sure it is.
_MATTERS = 1.25
_MOST_LOADED = 50


def quality_of(context: AuditContext, run: RunRecord) -> ScoreQuality | None:
    if not lacks_score_quality(run):
        return run.score_quality
    return context.once(("quality", run.id), lambda: score_quality(run, context.load))


def spare_older_runs(context: AuditContext) -> None:
    """A note is not worth reading every prediction that the first release kept."""
    older = list(filter(lacks_score_quality, context.experiment.standing))[:-_MOST_LOADED]
    spared = context.once("spared", set[str])
    spared.update({run.id for run in older} - context.experiment.alias_holders)
    wanted = filter(lacks_score_quality, context.experiment.standing)
    if sets := [run.data for run in wanted if run.id not in spared]:
        context.load.expect(sets)


def miscalibrated(context: AuditContext, run: RunRecord) -> Iterator[Found]:
    quality = None if run.id in context.once("spared", set[str]) else quality_of(context, run)
    if not quality or not (calibration := quality.calibration):
        return
    ratio, slope, told = calibration["observed_expected"], calibration["slope"], []
    if side := _side(ratio):
        told.append(
            f"too {'low' if side > 0 else 'high'} (observed over expected positives is "
            f"{estimate(ratio['value'], ratio['interval'])})"
        )
    if side := _side(slope):
        fault = "too timid" if side > 0 else "too extreme"
        if (slope["value"] or 0) < 0:
            fault = "the wrong way round"
        told.append(f"{fault} (the slope is {estimate(slope['value'], slope['interval'])})")
    if told:
        yield Found(
            "info",
            f"As probabilities, the scores are {' and '.join(told)}; 1 is ideal. A threshold "
            "chosen on validation does not depend on this.",
        )


def _side(figure: Estimate) -> int:
    """1 or -1 where it is above or below 1 beyond chance and by enough to matter, or else 0."""
    value, ends = figure["value"], figure["interval"]
    if value is None or ends is None:
        return 0
    return (value >= _MATTERS and ends[0] > 1) - (value <= 1 / _MATTERS and ends[1] < 1)
