"""Whether scores that are probabilities mean what they say."""

from collections.abc import Iterator

from evallog.basics.blocks import Grid, Text
from evallog.basics.wording import estimate
from evallog.metrics.calibration import are_probabilities, reliability
from evallog.report import drawing as draw
from evallog.report.data import Featured, Leaderboard
from evallog.report.parts import Chart, Figure, Part, Style

_PERFECT = Style(draw.OTHERS.colour, "3px,3px")


def calibration(board: Leaderboard) -> Iterator[Part]:
    found = {e: q.calibration for e, q in board.score_quality.items() if q.calibration}
    if not found:
        return
    yield Text(
        "Whether a score of 0.2 means a chance of one in five. A threshold that was chosen on "
        "validation does not depend on it, but anyone who reads the scores as chances does."
    )
    yield from _figure(board, list(found))
    rows = [
        [
            each.name,
            each.run_name,
            *(
                estimate(one["value"], one["interval"])
                for one in (own["observed_expected"], own["slope"], own["brier_skill"])
            ),
        ]
        for each, own in found.items()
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
    """Never of test: the steps of this curve are the best thresholds, for every β at once."""
    lines, key = [], []
    for each in shown:
        rows = board.load(each.run.validation)
        if rows is not None and are_probabilities(rows):
            tip = draw.hover(each.name) + "<br>score %{x:.3f}: %{y:.3f} were positive"
            lines.append(draw.line(*reliability(rows), each.style, tip, 1.8))
            key.append((each.name, each.style._replace(symbol="")))
    why = "One of test would show where the best test threshold lies."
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
