"""The report's section on calibration: whether scores that are probabilities can be believed."""

from collections.abc import Iterator

from evallog.basics.blocks import Grid, Text
from evallog.basics.wording import estimate
from evallog.metrics.calibration import are_probabilities, reliability
from evallog.report import drawing as draw
from evallog.report.leaderboard import Featured, Leaderboard
from evallog.report.parts import Chart, Figure, Part, Style

_PERFECT = Style(draw.OTHERS.colour, "3px,3px")


def calibration(board: Leaderboard) -> Iterator[Part]:
    calibrations = {
        featured: quality.calibration
        for featured, quality in board.score_quality.items()
        if quality.calibration
    }
    if not calibrations:
        return
    yield Text(
        "Whether a score of 0.2 means a chance of one in five. A threshold that was chosen on "
        "validation does not depend on it, but anyone who reads the scores as chances does."
    )
    yield from _figure(board, list(calibrations))
    rows = [
        [
            featured.name,
            featured.run_name,
            *(
                estimate(figure["value"], figure["interval"])
                for figure in (
                    figures["observed_expected"],
                    figures["slope"],
                    figures["brier_skill"],
                )
            ),
        ]
        for featured, figures in calibrations.items()
    ]
    yield Grid(["candidate", "run", "observed / expected", "slope", "Brier skill"], rows, (0, 1))
    yield Text(
        f"On {board.split}, with 95% intervals. Observed / expected is the number of positives "
        "over the number that the scores promise, and should be 1. So should the slope: under 1 "
        "the scores are too sure, and over 1 too timid. A Brier skill above 0 beats always giving "
        "the prevalence.",
        "quiet",
    )


def _figure(board: Leaderboard, shown: list[Featured]) -> Iterator[Part]:
    """Yield the reliability curves of the given candidates, drawn on validation.

    They are never drawn on test, because the steps of such a curve are the best thresholds for
    every β.
    """
    lines, key = [], []
    for featured in shown:
        rows = board.load(featured.run.validation)
        if rows is not None and are_probabilities(rows):
            tip = draw.hover(featured.name) + "<br>score %{x:.3f}: %{y:.3f} were positive"
            lines.append(draw.line(*reliability(rows), featured.style, tip, 1.8))
            key.append((featured.name, featured.style._replace(symbol="")))
    why = "A curve on test would show where the best test threshold lies."
    if not lines:
        yield Text(
            f"No validation scores are kept, so there is no reliability curve. {why}", "quiet"
        )
        return
    data = [draw.line([0, 1], [0, 1], _PERFECT, "perfect", 1), *reversed(lines)]
    drawn = draw.figure(data, draw.rate_axis("score"), draw.rate_axis("share of positives"), 350)
    caption = f"The isotonic reliability curve of one run of each candidate, on validation. {why}"
    chart = Chart("reliability", "Reliability on validation", drawn)
    yield Figure([chart], [*key, ("perfect", _PERFECT)], caption + board.shown_note(lines))
