"""The commands that add to an experiment."""

from typing import Annotated, Any

from evallog.cli.command import (
    Call,
    Experiment,
    Many,
    Reason,
    RunName,
    Text,
    command,
    option,
    pairs,
)
from evallog.cli.output import say
from evallog.errors import InputError

_AIM, _FLOORS, _DEPLOYMENT, _AMENDING = "Objective", "Floors", "Deployment", "Amending"
_RUN, _FILES, _THRESHOLD, _NUMBERS = (
    "The run",
    "From predictions",
    "Threshold",
    "From counts or rates",
)
_COLUMNS, _READING = "Columns (found by their usual names if not given)", "Reading files"


def file_options(
    label_col: Annotated[Text, option(_COLUMNS, "NAME", "The true class.")] = None,
    score_col: Annotated[Text, option(_COLUMNS, "NAME", "The positive class's score.")] = None,
    prediction_col: Annotated[
        Text, option(_COLUMNS, "NAME", "The predicted class; the run then goes by it.")
    ] = None,
    class_score: Annotated[
        Many, option(_COLUMNS, "CLASS=COLUMN", "A score for each class. Repeatable.")
    ] = None,
    id_col: Annotated[
        Many, option(_COLUMNS, "NAME", "Identifies a row. Repeatable, to combine columns.")
    ] = None,
    group_col: Annotated[
        Many, option(_COLUMNS, "NAME", "Also measure each of its values. Repeatable.")
    ] = None,
    weight_col: Annotated[
        Text, option(_COLUMNS, "NAME", "Sampling weights, as after down-sampling.")
    ] = None,
    count_col: Annotated[
        Text, option(_COLUMNS, "NAME", "How many rows each line stands for.")
    ] = None,
    positive: Annotated[
        Text, option(_READING, "LABEL", "Needed unless labels are 0/1, -1/1, true/false or yes/no.")
    ] = None,
    score_is_confidence: Annotated[
        bool,
        option(
            _READING, None, "The score is that of the predicted class.", "--score-is-confidence"
        ),
    ] = False,
    truth: Annotated[
        Text, option(_READING, "FILE", "Take the labels from this file, joined by id.")
    ] = None,
    missing: Annotated[
        Many, option(_READING, "TOKEN", "Stands for a missing value, such as NA. Repeatable.")
    ] = None,
    drop_missing: Annotated[
        bool,
        option(
            _READING,
            None,
            "Leave out incomplete rows; the run keeps their number.",
            "--drop-missing",
        ),
    ] = False,
    encoding: Annotated[
        Text, option(_READING, "NAME", "Of text files, if not UTF-8: cp949, cp1252, utf-16.")
    ] = None,
    sheet: Annotated[
        Text, option(_READING, "NAME", "The sheet of a workbook that has several.")
    ] = None,
) -> None:
    """Only the signature is used."""


def _with_class_scores(options: dict[str, Any]) -> dict[str, Any]:
    by_class = {}
    for each in options["class_score"] or ():
        # A class, and a column named after it, may hold equals signs, as in <=50K=<=50K.
        signs = [at for at in range(1, len(each)) if each[at] == "=" and each[at - 1] not in "<>!"]
        if not signs:
            raise InputError(f"--class-score {each!r} must have the form CLASS=COLUMN.")
        by_class[each[: signs[0]]] = each[signs[0] + 1 :]
    return options | {"class_score": by_class}


@command(
    "plan",
    "Record",
    'evallog plan disk-faults --beta 2 --min-recall 0.7 \\\n    --rationale "A missed '
    'failure loses data; a false alarm costs a review."',
)
def plan(
    call: Call,
    experiment: Experiment,
    beta: Annotated[
        Text, option(_AIM, "B", "Above 1 where a miss costs more than a false alarm.")
    ] = None,
    rationale: Annotated[Text, option(_AIM, "TEXT", "Which mistake costs more, and why.")] = None,
    metric: Annotated[
        Text,
        option(_AIM, "NAME", "fbeta (default), balanced_accuracy, gmean, mcc or expected_cost."),
    ] = None,
    require_verified: Annotated[
        bool, option(_AIM, None, "Refuse thresholds that are only declared.", "--require-verified")
    ] = False,
    min_recall: Annotated[Text, option(_FLOORS, "RATE", "The least recall that will do.")] = None,
    recall_confidence: Annotated[
        Text,
        option(
            _FLOORS, "LEVEL", "Leave room, so that the recall floor holds with this confidence."
        ),
    ] = None,
    min_precision: Annotated[
        Text, option(_FLOORS, "RATE", "The least precision that will do.")
    ] = None,
    max_alerts_per_day: Annotated[
        Text, option(_FLOORS, "N", "How many alerts can be reviewed.")
    ] = None,
    events_per_day: Annotated[
        Text, option(_DEPLOYMENT, "N", "How many cases are scored a day.")
    ] = None,
    deploy_prevalence: Annotated[
        Text, option(_DEPLOYMENT, "RATE", "The share of positives in deployment.")
    ] = None,
    cost_fn: Annotated[Text, option(_DEPLOYMENT, "COST", "Of one miss.")] = None,
    cost_fp: Annotated[Text, option(_DEPLOYMENT, "COST", "Of one false alarm.")] = None,
    amend: Annotated[
        Text, option(_AMENDING, "REASON", "Make a new version. Terms that are not named stay.")
    ] = None,
    unset: Annotated[
        Many, option(_AMENDING, "TERM", "Remove a term, such as min-recall. Repeatable.")
    ] = None,
) -> None:
    """Write down β, its reason and the floors, before test.

    With no options it shows the plan and its versions.
    """
    # A flag that is left out states nothing.
    call.options["require_verified"] = require_verified or None
    result = call.log.plan(**call.options)
    for note in result.notes if call.out.json or call.out.csv else ():
        say(note)
    call.out.result(result)


@command(
    "record",
    "Record",
    "evallog record disk-faults --model gbm --seed 0 \\\n    --validation val.csv --test test.csv",
    file_options,
)
def record(
    call: Call,
    experiment: Experiment,
    model: Annotated[str, option(_RUN, "NAME", "The model's name.", "--model")],
    seed: Annotated[Text, option(_RUN, "N", "The training seed.")] = None,
    param: Annotated[
        Many, option(_RUN, "K=V", "Tells candidates of one model apart. Repeatable.")
    ] = None,
    tag: Annotated[Many, option(_RUN, "K=V", "Any other label. Repeatable.")] = None,
    note: Annotated[Text, option(_RUN, "TEXT", "A remark to keep with the run.")] = None,
    test_set: Annotated[
        Text, option(_RUN, "NAME", "Names the set, where rows have no ids.")
    ] = None,
    beta: Annotated[
        Text, option(_RUN, "B", "With --rationale, makes the plan if there is none.")
    ] = None,
    rationale: Annotated[Text, option(_RUN, "TEXT", "The reason for --beta.")] = None,
    validation: Annotated[
        Text, option(_FILES, "FILE", "The threshold is chosen here. Alone, it leaves test unseen.")
    ] = None,
    test: Annotated[
        Text, option(_FILES, "FILE", "CSV, TSV, Parquet, JSON Lines or xlsx; - for standard input.")
    ] = None,
    predictions: Annotated[Text, option(_FILES, "FILE", "One file that holds both splits.")] = None,
    split_col: Annotated[
        Text, option(_FILES, "NAME", "Its column that says validation or test.")
    ] = None,
    threshold_from: Annotated[
        Text, option(_THRESHOLD, "RUN", "Apply that run's frozen threshold.")
    ] = None,
    threshold: Annotated[Text, option(_THRESHOLD, "X", "A threshold chosen elsewhere.")] = None,
    threshold_source: Annotated[
        Text, option(_THRESHOLD, "SOURCE", "validation, fixed or external; test is refused.")
    ] = None,
    tp: Annotated[Text, option(_NUMBERS, "N", "True positives.")] = None,
    fp: Annotated[Text, option(_NUMBERS, "N", "False positives.")] = None,
    fn: Annotated[Text, option(_NUMBERS, "N", "False negatives.")] = None,
    tn: Annotated[Text, option(_NUMBERS, "N", "True negatives.")] = None,
    precision: Annotated[
        Text, option(_NUMBERS, "RATE", "As reported, with all its digits.")
    ] = None,
    recall: Annotated[Text, option(_NUMBERS, "RATE", "As reported, with all its digits.")] = None,
    support: Annotated[Text, option(_NUMBERS, "N", "The number of positives.")] = None,
    prevalence: Annotated[Text, option(_NUMBERS, "RATE", "The share of positives.")] = None,
    split: Annotated[Text, option(_NUMBERS, "SPLIT", "test (default) or validation.")] = None,
) -> None:
    """Record a run. One that was tuned on test is refused."""
    from evallog.values import typed_param

    options = {
        k: v for k, v in _with_class_scores(call.options).items() if k not in ("param", "tag")
    }
    params = {key: typed_param(value) for key, value in pairs(param, "--param").items()}
    run = call.log.record(params=params, tags=pairs(tag, "--tag"), **options)
    for each in run.findings if call.out.json or call.out.csv else ():
        if each["severity"] != "info" and not each["waived"]:
            say(f"Audit {each['severity']} ({each['rule']}): {each['message']}")
    call.out.result(run, run.blocks(notes=False))


@command("retract", "Record", 'evallog retract 3f9a1c --reason "The features leaked the label."')
def retract(call: Call, run: RunName, reason: Reason) -> None:
    """Withdraw a run. It stays in the log, with the reason."""
    from evallog.report.blocks import Text as Sentence

    result = call.log.retract(run, reason=reason)
    call.out.result(result, [Sentence(f"Run {result.id} ({result.model}) is retracted.")])


@command("promote", "Registry", 'evallog promote 3f9a1c --reason "Best F2, and within capacity."')
def promote(
    call: Call,
    run: RunName,
    reason: Reason,
    alias: Annotated[str, option("Options", "NAME", "By default, champion.")] = "champion",
    require_better: Annotated[
        bool,
        option("Options", None, "Only if it clearly beats the alias's holder.", "--require-better"),
    ] = False,
) -> None:
    """Give a test run an alias, if it passes the gate.

    To roll back, promote the older run.
    """
    call.out.result(call.log.promote(**call.options))


@command(
    "observe",
    "Registry",
    "evallog observe disk-faults@champion --days 7 \\\n    --events 700000 --alerts 8400 "
    "--confirmed 2500 --missed 900",
    file_options,
)
def observe(
    call: Call,
    run: RunName,
    events: Annotated[Text, option("Options", "N", "Cases that were scored.")] = None,
    alerts: Annotated[Text, option("Options", "N", "Alerts that were raised.")] = None,
    confirmed: Annotated[Text, option("Options", "N", "Alerts that were real.")] = None,
    missed: Annotated[
        Text, option("Options", "N", "An estimate of the positives that raised none.")
    ] = None,
    days: Annotated[Text, option("Options", "N", "The length of the period.")] = None,
    batch: Annotated[
        Text, option("Options", "FILE", "New predictions, with or without labels.")
    ] = None,
    note: Annotated[
        Text, option("Options", "TEXT", "Names the period, or says anything else.")
    ] = None,
) -> None:
    """Attach what a run did in deployment."""
    call.out.result(call.log.observe(**_with_class_scores(call.options)))
