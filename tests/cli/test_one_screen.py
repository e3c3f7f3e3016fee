"""What a command prints by default fits a screen, and begins with the answer."""

import incident_helpers
import numpy as np
import pytest
from helpers import REASON, ROOT, record_counts, record_verified, simulated

from evallog.basics.blocks import Text
from evallog.basics.screen import block_lines, is_command, text_width
from evallog.basics.wording import amount, percent, rate, span

PROMPT = "You are a careful reviewer of support tickets.\nRead the ticket below. " * 12
WORDY = {"note": PROMPT, "params": {"prompt": PROMPT, "모델": "가나다라" * 40}}
FLOORS = {"min_recall": 0.99, "min_precision": 0.9, "events_per_day": 5000}


def rows(seed, model):
    frame = simulated(seed, model, rows=600, prevalence=0.15)
    place = np.arange(len(frame))
    return frame.assign(
        w=1 + place % 4, who=[f"{seed}-{n // 5}" for n in place], site=place % 30, amount=place + 1
    )


def many_classes(seed, model):
    label = np.random.default_rng(seed).integers(12, size=600)
    guess = np.random.default_rng([seed, model])
    answer = np.where(guess.random(600) < 0.7, label, guess.integers(12, size=600))
    return rows(seed, model).drop(columns="score").assign(label=label, prediction=answer)


def both(model, **more):
    return {"validation": rows(1, model), "test": rows(2, model), **more}


def in_folds(model):
    return {"validation": rows(1, model).assign(k=np.arange(600) % 10), "fold_col": "k"}


def over_time(model):
    splits = {"validation": 1, "test": 2}
    series = {name: incident_helpers.machines(month, model) for name, month in splits.items()}
    return series | incident_helpers.TIMED


def tagged(seed, model):
    columns = {}
    for n in range(9):
        label = simulated(10 * seed + n, model, rows=300, prevalence=0.2)
        columns |= {f"tag{n}": label.label, f"p{n}": label.score}
    return label[["id"]].assign(**columns)


def many_labels(model):
    pairs = {f"tag{n}": f"p{n}" for n in range(9)}
    return {"validation": tagged(1, model), "test": tagged(2, model), "label_score": pairs}


# For each kind of run, the terms of its plan and the keywords that record its n-th model.
KINDS = {
    "plain": ({}, both),
    "floors and groups": (FLOORS, lambda n: both(n, group_col="site")),
    "weighted": (FLOORS, lambda n: both(n, weight_col="w")),
    "clustered": (FLOORS, lambda n: both(n, cluster_col="who", weight_col="w")),
    "folds": (FLOORS, in_folds),
    "many classes": (FLOORS, lambda n: {"test": many_classes(2, n), "threshold_source": "fixed"}),
    "money": ({"metric": "savings", "cost_fn_col": "amount", "cost_fp": 20} | FLOORS, both),
    "incidents": ({"unit": "incident", "min_recall": 0.99}, over_time),
    "many labels": ({"multi_label": True, "min_recall": 0.99}, many_labels),
    "counts": (FLOORS, lambda n: {"tp": 7 + n, "fp": 4, "fn": 3 - n, "tn": 486} | DECLARED),
}
DECLARED = {"threshold_source": "external"}


def fits(text, height):
    lines = text.splitlines()
    assert len(lines) <= height, text
    assert all(text_width(line) <= 80 or is_command(line) for line in lines), text
    return " ".join(text.split())


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_and_its_ranking_fit_and_give_one_interval(log, cli, kind):
    terms, keywords = KINDS[kind]
    log.plan("e", beta=2, rationale=REASON, **terms)
    runs = [log.record("e", model=f"m{n}", **WORDY, **keywords(n)) for n in range(2)]
    ranked = {model["runs"][0]: model for model in log.compare("e").models}
    ranking = fits(cli("compare", "e").out, 40)
    for run in runs:
        shown = fits(cli("show", run.id).out, 24)
        assert ranked[run.id]["interval"] == run.intervals[run.metric]
        assert span(run.intervals[run.metric]) in shown
        assert span(run.intervals[run.metric]) in ranking
        figures = [rate(run.metrics["precision"]), rate(run.metrics["recall"])]
        figures += [amount(run.support), percent(run.prevalence), amount(run.alerts)]
        assert [figure for figure in figures if figure not in shown] == []
    assert " ".join(PROMPT.split()) in cli("show", run.id, "--full").prose


@pytest.mark.parametrize("count", [13, 45])
def test_a_ranking_of_long_prompts_fits_with_the_verdict_first(log, cli, count):
    for n in range(count):
        params = {"prompt": f"{PROMPT} Rule {n}. {PROMPT}", "clf__estimator__depth": n % 7}
        record_counts(log, "pipeline", 600 + n % 300, 400 + n, params=params)
    result = log.compare("faults")
    shown = fits(cli("compare", "faults").out, 40)
    assert shown.startswith(f"faults: ranked by F2 {' '.join(result.verdict.split())}")
    whole = cli("compare", "faults", "--full").prose
    assert all(model["candidate"] in whole for model in result.models)


def test_the_first_run_of_the_readme_has_no_finding_and_no_note(cli):
    files = [ROOT / "examples" / f"simulated_{split}.csv" for split in ("validation", "test")]
    words = ["--beta", 2, "--rationale", REASON, "--validation", files[0], "--test", files[1]]
    printed = cli("record", "disk-faults", "--model", "gbm", *words)
    assert "Findings" not in fits(printed.out, 23)
    assert printed.err.startswith("Created a new log") and printed.err.count("\n") == 1


def test_the_help_of_record_begins_with_what_a_first_run_needs(cli):
    first_screen = "\n".join(cli("record", "--help").out.splitlines()[:24])
    for flag in ("--model NAME", "--validation FILE", "--test FILE", "--beta B", "--label-col"):
        assert flag in first_screen


def test_an_audit_begins_with_its_outcome_and_names_every_rule(log, cli):
    log.plan("e", beta=2, rationale=REASON, **FLOORS)
    for n in range(6):
        record_counts(log, f"m{n}", 3 + n, 100, support=15, rows=500, experiment="e")
    findings = log.audit().findings
    shown, whole = fits(cli("audit").out, 40), cli("audit", "--full").prose
    assert shown.startswith("The audit passes") and whole.startswith("The audit passes")
    assert all(f"{finding['severity']}: {finding['rule']}" in shown for finding in findings)
    assert "--full adds" in shown and len(whole) > len(shown)


def test_a_diff_begins_with_what_changed_on_the_same_rows(log, cli):
    first, second = (
        log.record("faults", model="m", params={"p": PROMPT * n}, **both(n, group_col="site"))
        for n in (1, 2)
    )
    shown = fits(cli("diff", first.id, second.id).out, 40)
    assert shown.startswith(f"From run {first.id} to run {second.id} On the same rows")
    assert "MCC" not in shown and "MCC" in cli("diff", first.id, second.id, "--full").out


def test_status_begins_with_what_needs_attention(log, cli):
    assert cli("status").out.startswith("Nothing needs attention.")
    run = record_verified(log)
    log.promote(run, reason=REASON)
    log.observe(run, batch=simulated(5, skill=0.5))
    assert cli("status").out.startswith("Needs attention: faults.")


def test_an_observation_begins_with_its_warnings_or_says_that_it_has_none(log, cli):
    run = record_verified(log)
    simulated(5).to_csv("usual.csv", index=False)
    simulated(6, skill=0.5).to_csv("poor.csv", index=False)
    usual, poor = (
        cli("observe", run.id, "--batch", f"{name}.csv").out for name in ("usual", "poor")
    )
    assert usual.splitlines()[2] == "These figures raise no warning."
    assert poor.splitlines()[2].startswith("Recall has fallen") and "no warning" not in poor


def test_a_reveal_lists_the_best_run_first(log, cli):
    for skill in (1, 3, 2):
        validation, test = (simulated(seed, skill=skill, rows=400) for seed in (1, 2))
        scores = {"validation": validation, "test": test.drop(columns="label")}
        log.submit("faults", model=f"skill{skill}", test_set="q", **scores)
    test[["id", "label"]].to_csv("truth.csv", index=False)
    shown = cli("reveal", "faults", "--test-set", "q", "--truth", "truth.csv").out
    assert shown.index("skill3") < shown.index("skill2") < shown.index("skill1")


@pytest.mark.parametrize("width", range(40, 81, 5))
def test_a_command_in_backticks_stays_on_one_line(width):
    command = "`evallog compare pay --plan-version 1`"
    text = f"These runs were measured under other terms, so use {command}, which ranks them."
    lines = [line.text for line in block_lines(Text(text), width)]
    assert " ".join(lines) == text and max(map(len, lines)) <= width
    assert any(command in line for line in lines)
