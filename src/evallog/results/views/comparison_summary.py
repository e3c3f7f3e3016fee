"""Says which parts of a ranking come first when it has to fit one screen."""

from collections.abc import Iterator

from evallog.basics.blocks import Block, Grid, Text
from evallog.basics.screen import text_width
from evallog.basics.summary import SCREEN_COLUMNS, TALL_SCREEN_LINES, Detail, Need, Summary
from evallog.basics.wording import amount, counted, rate
from evallog.results import Comparison
from evallog.results.views import comparison as full_view
from evallog.results.views.incidents import incidents_grid
from evallog.results.views.phrases import ASSUMPTION

# Judgements: the candidates that are always shown, and the most that are still read; the rows of
# any further table; and the notes from each end of their list that always keep a line.
_FEWEST_CANDIDATES, _MOST_CANDIDATES, _MOST_ROWS, _SURE_NOTES = 3, 15, 4, 4
# A verdict says who wins and why in at most so many lines. Only further cautions may be cut.
_VERDICT_LINES = 8
# A judgement of how many aliases' holders stay in a ranking that is cut short.
_MOST_PINNED = 3


def comparison_summary(result: Comparison) -> Summary:
    """Return the summary of a ranking: the verdict, the best candidates, and any warning."""
    verdict, scope = Text(result.verdict, "strong"), Text(full_view.scope_sentence(result))
    parts: list[Block | Detail] = [
        Detail("its name", Need.HIGH, [full_view.comparison_heading(result)], least=1),
        Detail("the whole verdict", Need.ANSWER, [verdict], least=_VERDICT_LINES),
        Detail("the set", Need.ANSWER, [scope], least=3),
        Detail(
            "all candidates",
            Need.HIGH,
            _ranking_grids(result),
            least=_FEWEST_CANDIDATES,
            most=_MOST_CANDIDATES,
            pinned=_pinned(result),
        ),
        *_further_tables(result),
        *_remarks(result),
    ]
    return Summary(parts, TALL_SCREEN_LINES)


def _ranking_grids(result: Comparison) -> list[Grid]:
    """Return the ranking with each candidate's rates: in as few tables as its columns need."""
    models, metric = result.models, full_view.ranked_by(result)
    ranking = full_view.ranking_columns(result, models, metric)
    del ranking["seed SD"]
    if not full_view.has_floors(result):
        del ranking["floors"]
    if all(len(model["seeds"]) == 1 for model in models):
        del ranking["seeds"]
    rates = {
        "precision": [rate(model["precision"]) for model in models],
        "recall": [rate(model["recall"]) for model in models],
        "alarms" if result.unit == "incident" else "alerts": [
            amount(model["alerts"]) for model in models
        ],
    }
    first = {title: ranking.pop(title) for title in ("candidate", metric, "interval")}
    beside = [{title: cells} for title, cells in ranking.items()]
    tables = [first]
    for columns in [*beside, rates, full_view.no_answer_column(models)]:
        if not columns or _fits(full_view.grid_of_columns(tables[-1] | columns)):
            tables[-1] |= columns
        else:
            tables.append({"candidate": [model["candidate"] for model in models]} | columns)
    return list(map(full_view.grid_of_columns, tables))


def _fits(grid: Grid) -> bool:
    """Return whether the rows of a table that may be shown need only one line each."""
    columns = zip(grid.header, *grid.rows[:_MOST_CANDIDATES], strict=True)
    return sum(2 + max(map(text_width, cells)) for cells in columns) - 2 <= SCREEN_COLUMNS


def _pinned(result: Comparison) -> list[int]:
    """Return the positions of the leader and of aliases' holders, wherever they rank."""
    models = list(enumerate(result.models))
    leader = [position for position, model in models if model["candidate"] == result.leader]
    holders = [position for position, model in models if model.get("aliases")]
    holders.sort(key=lambda position: "champion" not in result.models[position]["aliases"])
    return leader + holders[:_MOST_PINNED]


def _further_tables(result: Comparison) -> Iterator[Detail]:
    def table(name: str, need: Need, *blocks: Block) -> Detail:
        return Detail(name, need, blocks, most=_MOST_ROWS)

    models = result.models
    if by_incidents := incidents_grid(models):
        yield table("incidents", Need.MEDIUM, by_incidents)
    if result.label_reversals:
        yield table("reversals", Need.HIGH, full_view.label_reversals_grid(result.label_reversals))
    if result.labels:
        yield table("each label", Need.ONLY_IN_FULL, full_view.labels_grid(result))
    if result.sets:
        yield table("each set", Need.MEDIUM, full_view.sets_grid(result))
    if deployment := full_view.deployment_grid(models):
        assumption = [Text(ASSUMPTION, "quiet")] if models[0]["deployment"] else []
        yield table("the forecast", Need.MEDIUM, deployment, *assumption)
    if result.reversals:
        yield table("groups", Need.MEDIUM, full_view.reversals_grid(result.reversals))
    if result.pairs:
        pairs = full_view.pairs_grid(result.pairs, result.metric)
        yield table("pairs", Need.LOW if _fits(pairs) else Need.ONLY_IN_FULL, pairs)
    for params in full_view.differing_params(result):
        yield table("params", Need.ONLY_IN_FULL, params)
    yield table("other βs", Need.ONLY_IN_FULL, full_view.rates_grid(models[:1]))


def _remarks(result: Comparison) -> Iterator[Detail]:
    """Yield the warnings and notes. Each kind keeps at least a line, so that none is hidden."""

    def remark(name: str, need: Need, block: Block, least: int) -> Detail:
        return Detail(name, need, [block], least=least, group="remarks")

    if result.collapses:
        first, *others = result.collapses
        warning = full_view.collapse_warning(first)
        if others:
            more = counted(len(others), "more collapse")
            warning = warning._replace(text=f"{warning.text} And {more}.")
            yield remark("collapses", Need.ONLY_IN_FULL, full_view.collapse_warning(others[0]), 0)
        yield remark("collapses", Need.WARNING, warning, 2)
    for position, note in enumerate(result.notes):
        # Doubts about the set come first in the notes, and the audit's and service's come last.
        sure = position < _SURE_NOTES or position >= len(result.notes) - _SURE_NOTES
        yield remark("notes", Need.WARNING if sure else Need.LOW, Text(note, "info"), int(sure))
    for block in full_view.procedure_blocks(result):
        yield remark("looks", Need.WARNING, block, 1)
    for position, left_out in enumerate(result.left_out):
        sentence = Text(full_view.left_out_sentence(left_out), "quiet")
        need = Need.WARNING if position == 0 else Need.MEDIUM
        yield remark("runs left out", need, sentence, int(position == 0))
