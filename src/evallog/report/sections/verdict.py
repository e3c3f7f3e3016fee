"""The report's verdict and headline: which candidate wins, and how sure that is."""

from evallog.basics.wording import quoted, rate
from evallog.entries.events import RunRecord
from evallog.report.data import ReportData
from evallog.report.leaderboard import Leaderboard
from evallog.report.sections.service import trouble_headline
from evallog.results.views.phrases import SHORT_ID


def set_name(run: RunRecord) -> str:
    """Name the set that a run was measured on, for use inside a sentence."""
    if run.split == "validation" and run.folds:
        return "the folds of a cross-validation"
    name = quoted(run.data.name) if run.data.name else run.data.fingerprint[:SHORT_ID]
    return f"{run.split} set {name}"


def ranked_set_name(board: Leaderboard) -> str:
    """Name the set that a report's ranking is on, for use inside a sentence."""
    if name := board.comparison.test_set_name:
        return f"{board.ranked.split} set {quoted(name)}"
    return set_name(board.first.runs[-1])


def verdict(report: ReportData) -> str:
    """Return the verdict that `compare` gives, or the reason why there is no verdict."""
    if report.board:
        return str(report.board.comparison.verdict)
    if report.experiment.standing:
        return "No verdict: no run fits this choice of split and set."
    if report.experiment.runs:
        return "No verdict: every run has been retracted."
    if report.state.current_set.open_submissions:
        return "No verdict yet: the scores are in, but their labels are not."
    return "No verdict yet: the plan is on record, but no run is."


def headline(report: ReportData) -> str:
    """Return the report's first sentence: the champion's trouble if any, or else who wins."""
    if champion := report.troubled_champion:
        return trouble_headline(report, champion)
    return ranking_headline(report)


def ranking_headline(report: ReportData) -> str:
    """Say in plain words, without figures, whether the leading candidate clearly wins."""
    board = report.board
    if not board or not board.ranking.rivals:
        return verdict(report)
    name = board.first.name
    if not board.comparison.winner:
        if board.first.value == board.ranking.rivals[0].value:
            return f"{name} ties for the lead, so it is too close to call."
        return f"{name} leads, but it is too close to call."
    if board.optimistic or _rows_are_dependent(board):
        return f"{name} wins, but its lead is less sure than it looks."
    eligible = len(board.ranking.rivals) + 1
    which = "that meet the floors" if eligible < len(board.rows) else "candidates"
    best = "better" if eligible == 2 else "best"
    return f"{name} is clearly the {best} of the {eligible:,} {which}."


def _rows_are_dependent(board: Leaderboard) -> bool:
    """Return whether the rows seem to depend on each other although no clusters were named."""
    runs = (run for candidate in board.ranked.candidates for run in candidate.runs)
    return not board.comparison.clusters and any(run.dependence for run in runs)


def how_sure(board: Leaderboard) -> str:
    """Say how far the leader's score and lead can be trusted, or return "" if nothing is known."""
    sentences = []
    if board.ranking.rivals:
        sentences.append(_lead(board))
    elif interval := board.rows[board.first]["interval"]:
        low, high = map(rate, interval)
        sentences.append(
            f"With 95% confidence, the true {board.metric} of {board.first.name} is between "
            f"{low} and {high}, going by {ranked_set_name(board)}."
        )
    if selection := board.comparison.selection:
        sentences.append(
            f"The best of {selection['candidates']:,} is partly lucky: on new rows, expect about "
            f"{rate(selection['corrected'])}."
        )
    if board.optimistic and board.ranked.has_validation_threshold:
        sentences.append("But a threshold that was chosen on these same rows flatters its model.")
    elif board.optimistic:
        sentences.append("But these rows flatter a model that was tuned or picked on them.")
    if _rows_are_dependent(board):
        sentences.append("The rows depend on each other, so the true range is wider than this.")
    return " ".join(sentences)


def _lead(board: Leaderboard) -> str:
    """Describe the 95% range of the leader's lead over the best rival that it may not beat.

    If the leader clearly beats every rival, the range is that of its lead over the runner-up.
    """
    ranking, first, clusters = board.ranking, board.first, board.comparison.clusters
    if clusters and board.comparison.cause == "clusters":
        return (
            "Not sure. Rows of one cluster share their luck, and the positives are worth only "
            f"{clusters['effective']:,.1f} clusters: too few to tell the candidates apart."
        )
    unbeaten = next((rival for rival in ranking.rivals if not ranking.beats(first, rival)), None)
    rival = unbeaten or ranking.rivals[0]
    _, interval = ranking.gap(first, rival)
    if interval is None:
        return f"Not sure. The lead of {first.name} over {rival.name} has no interval."
    low, high = sorted(ranking.sign * end for end in interval)
    if unbeaten:
        return (
            f"Not sure. Going by {ranked_set_name(board)}, with 95% confidence, {first.name} is "
            f"anywhere from {rate(abs(low))} behind to {rate(high)} ahead of {rival.name}, so luck "
            "alone could explain the order."
        )
    text = (
        f"{first.name} is ahead on {ranked_set_name(board)}. With 95% confidence, its true lead "
        f"over {rival.name} is between {rate(low)} and {rate(high)}. Even the low end is a lead, "
        "so the luck of the rows"
    )
    if min(len(first.runs), len(rival.runs)) > 1:
        return f"{text} and of training is unlikely to explain it."
    return (
        f"{text} is unlikely to explain it. The luck of training was not measured: that takes "
        "several seeds of each candidate."
    )
