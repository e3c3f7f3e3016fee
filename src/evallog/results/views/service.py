"""Lists what a run's model was observed to do in service, for `show` and the run's page."""

from collections.abc import Iterator, Sequence

from evallog.basics.blocks import Block, Grid, Heading, Text
from evallog.basics.wording import amount, counted, listed, quoted, rate
from evallog.results.shapes import ObservationRow
from evallog.results.views.phrases import day

# A judgement: ten weekly or monthly observations show a trend, and fit on a screen.
_MOST_OBSERVATIONS = 10


def service_blocks(observations: Sequence[ObservationRow]) -> Iterator[Block]:
    """Yield a table of a model's latest observations, newest first, or nothing if it has none."""
    if not observations:
        return
    yield Heading("Observed in service")
    rows = [
        [
            day(observation["at"]),
            amount(observation["alerts"]),
            rate(observation["precision"]),
            rate(observation["recall"]),
            observation["run"],
            _remark(observation),
        ]
        for observation in reversed(observations[-_MOST_OBSERVATIONS:])
    ]
    yield Grid(["recorded", "alerts", "precision", "recall", "run", "remarks"], rows, (0, 5))
    if hidden := len(observations) - len(rows):
        yield Text(f"And {counted(hidden, 'earlier observation')}; --json has them all.", "quiet")


def _remark(observation: ObservationRow) -> str:
    """Name the plan's limits that a model missed in one period of service, and add the
    user's note.
    """
    label = observation["for_label"]
    remarks = [] if label is None else [f"Only {quoted(label)}."]
    breached = []
    for breach in observation["floors_breached"]:
        floor = breach["floor"] + (f" of {quoted(breach['label'])}" if breach["label"] else "")
        breached.append(floor if breach["clear"] else f"{floor} (perhaps by chance)")
    if breached:
        remarks.append(f"Breached {listed(breached)}.")
    if observation["note"]:
        remarks.append(observation["note"])
    return " ".join(remarks)
