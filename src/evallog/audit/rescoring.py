"""Finds test sets where new models were measured but the champion model was not.

It also builds the command that measures the champion there, so that the models can be compared.
"""

from collections.abc import Iterator

from evallog.basics.shell import shell_command
from evallog.basics.values import setting_text, several
from evallog.basics.wording import quoted
from evallog.entries.events import RunRecord, Submission
from evallog.store.experiment import Experiment


def rescoring_command(
    action: str, run: RunRecord, test_set: str | None, like: RunRecord | Submission
) -> str:
    """Return the `record` or `submit` command that scores a run's model at its frozen threshold.

    `like` is a run or submission on the wanted rows, whose columns the new file must name too.
    """
    words = ["--model", run.model]
    if run.seed is not None:
        words += ["--seed", str(run.seed)]
    for name, value in run.params.items():
        words += ["--param", f"{name}={setting_text(value)}"]
    words += ["--threshold-from", run.id, "--test", "SCORES_FILE"]
    if test_set:
        words += ["--test-set", test_set]
    return shell_command(action, [run.experiment], *words, *_column_flags(like))


def _column_flags(like: RunRecord | Submission) -> list[str]:
    """Return flags such as `--id-col` that name a run's id, weight, count and cluster columns.

    Another model's file of the same rows must be read with these flags to count as the same set.
    """
    columns = like.columns or {}
    roles = [role for role in ("id", "weight", "count", "cluster") if role in columns]
    names = [(role, name) for role in roles for name in several(columns[role])]
    if [name for role, name in names if role == "id"] == ["id"]:
        # A single column of that name is found without a flag.
        names.remove(("id", "id"))
    return [word for role, name in names for word in (f"--{role}-col", name)]


def _champion(experiment: Experiment) -> RunRecord | None:
    promotion = experiment.promotions_in_force.get("champion")
    return experiment.reader.run(promotion.run_id) if promotion else None


def champion_not_submitted(experiment: Experiment, waiting: list[Submission]) -> Iterator[str]:
    """Yield advice for each test set that has submissions awaiting labels, but none of the
    champion.

    The advice gives the command that submits the champion model's scores, so that the other models
    can be compared with it.
    """
    champion = _champion(experiment) if waiting else None
    if champion is None:
        return
    same_model = {run_id for run in experiment.measurements_of(champion) for run_id in run.ids}
    by_set = {submission.test.name: submission for submission in waiting}
    for submission in waiting:
        if submission.rescores and submission.threshold_from in same_model:
            by_set.pop(submission.test.name, None)
    for name, submission in by_set.items():
        yield (
            f"The champion is missing from the submissions on {quoted(name)}, so no challenger "
            "could be compared with it there. Submit its scores before the labels are revealed:\n"
            f"  {rescoring_command('submit', champion, name, submission)}"
        )


def champion_not_revealed(experiment: Experiment) -> str | None:
    """Return advice if the newest results were revealed without a run of the champion's model."""
    anchor = experiment.current_set.anchor
    champion = _champion(experiment) if anchor and anchor.submitted else None
    if anchor is None or champion is None:
        return None
    # Under amended terms, or at a new threshold, a set that was seen is no fair test any more.
    if experiment.plans[-1].terms.goals_moved_from(experiment.terms_of(anchor)):
        return None
    same_model = [*experiment.measurements_of(champion), *experiment.at_any_threshold(champion)]
    if experiment.sets.of(anchor) in map(experiment.sets.of, same_model):
        return None
    return (
        f"The champion is missing from the revealed set {quoted(anchor.data.name)}, so no "
        "challenger can be compared with it there. Record its scores with the labels, which will "
        f"not be blind:\n  {rescoring_command('record', champion, anchor.data.name, anchor)}"
    )
