"""The report's sections on how results vary from fold to fold, and from test set to test set."""

from collections.abc import Iterator

from evallog.basics.blocks import Text
from evallog.basics.wording import common_beta, listed
from evallog.comparison.details import cross_validation
from evallog.report.data import ReportData
from evallog.report.leaderboard import Leaderboard
from evallog.report.parts import Details, Part
from evallog.results.views.comparison import ranking_grid, scope_sentence, sets_grid
from evallog.results.views.phrases import FEW_NAMES
from evallog.results.views.run import fold_blocks

# A judgement: this matches the number of candidates in the main ranking.
_MOST_ROWS = 12


def folds(board: Leaderboard) -> Iterator[Part]:
    """Yield a table of the folds for each featured candidate that was cross-validated."""
    terms, shown = board.terms, [featured for featured in board.featured if featured.run.folds]
    if shown:
        yield Text("Each fold is judged at a threshold that was chosen without it.")
    for featured in shown:
        grid = fold_blocks(cross_validation(featured.run, terms), terms.metric, common_beta(terms))
        yield Details(f"{featured.name}, {featured.run_name}", list(grid))


def sets(report: ReportData) -> Iterator[Part]:
    """Yield the ranking that is pooled over all sets, if there are several sets to pool."""
    if not (result := report.pooled):
        return
    yield Text(result.verdict)
    yield Text(f"{scope_sentence(result)} The other sections show one set.", "quiet")
    yield ranking_grid(result, result.models[:_MOST_ROWS])
    yield sets_grid(result)
    yield from (Text(note, "info") for note in result.notes)
    for item in result.left_out[:_MOST_ROWS]:
        yield Text(
            f"Left out: runs of {listed(item['models'], FEW_NAMES)}, {item['reason']}.", "quiet"
        )
