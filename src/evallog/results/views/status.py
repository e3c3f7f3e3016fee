"""Shows `status`: first what needs attention, and then one line for each experiment."""

from collections.abc import Iterator
from typing import NamedTuple

from evallog.basics.blocks import Block, Grid, Text
from evallog.basics.wording import counted, listed, quoted, rate
from evallog.results import Status
from evallog.results.shapes import LastObservation, StatusRow
from evallog.results.views.phrases import SHORT_ID, day

# A judgement of how many people's names fit in the column of looks.
_MOST_PEOPLE = 2


class StatusCells(NamedTuple):
    """The texts that `status` and the home page show for one experiment."""

    champion: str
    # The date of the champion's promotion, or None if the experiment has no champion.
    champion_since: str | None
    leader: str
    looks: str
    last_observed: str
    # The severity in which the reasons for attention are shown.
    tone: str


def status_blocks(status: Status) -> Iterator[Block]:
    if not status.experiments:
        yield Text("No experiments yet. Start one with `evallog plan`.")
        return
    yield Text(_headline(status), "strong")
    lines = []
    for row in status.experiments:
        cells = status_cells(row)
        if row["attention"]:
            yield Text(f"{row['experiment']}: {_paragraph(row['attention'])}", cells.tone)
        champion = cells.champion
        if cells.champion_since:
            champion += f" since {cells.champion_since}"
        lines.append([row["experiment"], champion, cells.leader, cells.looks, cells.last_observed])
    header = ["experiment", "champion", "leader", "looks", "last observed"]
    yield Grid(header, lines, range(len(header)))


def _headline(status: Status) -> str:
    needing = [row["experiment"] for row in status.experiments if row["attention"]]
    return f"Needs attention: {listed(needing)}." if needing else "Nothing needs attention."


def _paragraph(sentences: list[str]) -> str:
    """Join sentences, with a line break after any that ends in a command on a line of its own."""
    ended = (sentence + ("\n" if "\n" in sentence else " ") for sentence in sentences)
    return "".join(ended).rstrip()


def status_cells(row: StatusRow) -> StatusCells:
    return StatusCells(
        champion=_champion(row),
        champion_since=day(row["champion_since"]) if row["champion_since"] else None,
        leader=_leader(row),
        looks=_looks(row),
        last_observed=_observed(row["last_observation"]),
        tone=_tone(row),
    )


def _champion(row: StatusRow) -> str:
    if row["champion"] is None:
        return "none"
    blind = ", blind" if row["champion_blind"] else ""
    return f"{row['champion_model']} ({row['champion'][:SHORT_ID]}{blind})"


def _leader(row: StatusRow) -> str:
    if row["leader_is_champion"]:
        return "the champion"
    if row["leader"] is None:
        return "none"
    return f"{row['leader']} (blind)" if row["leader_blind"] else row["leader"]


def _looks(row: StatusRow) -> str:
    text = str(row["looks"])
    if row["max_test_looks"]:
        text += f" of {row['max_test_looks']}"
    if row["looks"]:
        text += f" ({listed(row['looks_by'], _MOST_PEOPLE)})"
    return text


def _observed(observation: LastObservation | None) -> str:
    if observation is None:
        return "never"
    rates = {"recall": observation["recall"], "precision": observation["precision"]}
    figures = [counted(observation["alerts"], "alert")]
    figures += [f"{name} {rate(value)}" for name, value in rates.items() if value is not None]
    label = "" if observation["for_label"] is None else f" for {quoted(observation['for_label'])}"
    return f"{day(observation['at'])}{label}: {', '.join(figures)}"


def _tone(row: StatusRow) -> str:
    if row["errors"] or not row["audit_ok"]:
        return "error"
    return "warning" if row["warnings"] else "info"
