"""Sweeps, seeds, many classes and long names: each number says what it is of."""

import html
import random
import re

import numpy as np
import pytest
import report_cases as cases
from helpers import REASON, record_counts, simulated
from report_cases import Page, prose
from rich.cells import cell_len
from sklearn.metrics import recall_score

from evallog.basics.wording import rate
from evallog.report.drawing import hover
from evallog.report.labels import short_labels


def page_of(log, experiment="faults"):
    return Page(log.report(experiment, "report.html").file)


def plain(label):
    return html.unescape(label.replace("<br>", " "))


def tips(chart):
    return [plain(tip) for trace in chart["data"] for tip in trace.get("hovertext", ())]


def test_labels_keep_the_middle_in_which_names_differ():
    labels = ["".join(each) for each in short_labels(cases.KOREAN_MODELS, 21, 2)]
    for label, kind in zip(labels, ("합성곱", "트랜스포머", "앙상블"), strict=True):
        assert kind in label and label.startswith("반도체") and label.endswith("최종본")


def test_only_real_params_are_cut_to_their_initials():
    name = "gbm learning_rate=0.1 max_depth=3"
    assert short_labels([name], 21, 1, params=["learning_rate", "max_depth"]) == [
        ["gbm lr=0.1 md=3"]
    ]
    assert short_labels(["plant north_gate=open, by night"], 21, 1)[0][0].startswith("plant nort")


def test_labels_of_any_names_differ_and_fit():
    rng = random.Random(0)
    words = ["learning_rate=0.1", "leaf_ratio=0.1", "depth=3", "그래디언트", "부스팅", "x" * 30]
    for _ in range(60):
        common = rng.choices(words, k=rng.randint(0, 8))
        names = {" ".join([*common, *rng.choices(words, k=3), *common]) for _ in range(8)}
        most = rng.choice([1, 2])
        labels = short_labels(sorted(names), 21, most)
        assert len(set(map("".join, labels))) == len(names)
        assert all(len(each) <= most and max(map(cell_len, each)) <= 21 for each in labels)


def test_a_tooltip_holds_the_whole_name_in_short_lines():
    name = cases.KOREAN_MODELS[0]
    assert plain(hover(name)) == name and max(map(cell_len, hover(name).split("<br>"))) <= 34


def test_a_sweeps_labels_hold_its_values_and_its_collapses_are_drawn(log):
    page, models = page_of(log, cases.sweep(log)), log.compare("sweep").models
    labels = page.charts["ranking"]["layout"]["yaxis"]["ticktext"]
    for label, model in zip(labels, models[:12], strict=True):
        values = [float(each) for each in re.findall(r"=([\d.]+)", plain(label))]
        assert values == list(model["params"].values())
    drawn = [tip for name, chart in page.charts.items() if "groups" in name for tip in tips(chart)]
    for model in models[-2:]:
        assert f"{model['candidate']} collapses in run" in page.sections["groups"]
        assert any(model["runs"][0] in tip and "south 0.000" in tip for tip in drawn)


def test_a_collapse_has_one_set_of_numbers_from_a_named_seed(log):
    runs = []
    for seed in range(3):
        data = cases.splits(seed, 4.5, blind="south")
        spared = data["test"].query("site == 'south' and label == 1").index[: 3 * seed]
        data["test"].loc[spared, "score"] = 0.99
        runs.append(log.record("faults", model="gbm", seed=seed, **data))
    assert len({run.groups["site"]["south"]["metrics"]["recall"] for run in runs}) == 3
    median = sorted(runs, key=lambda run: run.metrics["fbeta"])[1]
    recall = rate(median.groups["site"]["south"]["metrics"]["recall"])
    for file in ("report.md", "report.html"):
        page = prose(log.report("faults", file).file)
        for section in ("findings", "groups"):
            assert re.findall(r"recall is (\S+) where site", page[section]) == [recall]
            told = page[section].split("miscalibrated")[0]
            assert set(re.findall(r"seed (\d), run", told)) == {str(median.seed)}
        assert re.search(rf"south gbm \d+ \S+ \[.*?\] {recall}", page["groups"])
    assert f"south {recall}" in tips(Page("report.html").charts["groups-1-recall"])[0]


def test_a_champion_far_down_the_ranking_is_in_the_charts_by_group(log):
    runs = [log.record("faults", model=f"m{at}", **cases.splits(at, 2 + at / 2)) for at in range(4)]
    log.promote(runs[0], reason="It was the first one.")
    assert log.compare("faults").models[-1]["model"] == "m0"
    assert any(runs[0].id in tip for tip in tips(page_of(log).charts["groups-1-recall"]))


def test_the_rival_that_a_crossover_names_has_a_line_a_key_and_a_row(log):
    for at in range(13):
        record_counts(log, f"m{at}", 900 - at, 900 + 9 * at)
    record_counts(log, "wary", 600, 10)
    page = page_of(log)
    assert log.compare("faults").models[-1]["model"] == "wary"
    assert "m0 changes places with wary" in page.sections["beta"]
    styles = [(t["hovertemplate"], t["line"]) for t in page.charts["beta"]["data"] if "line" in t]
    (own,) = (style for tip, style in styles if tip.startswith("wary"))
    assert [style for _, style in styles].count(own) == 1
    assert page.sections["beta"].count("wary") == 3


def test_with_many_classes_a_groups_average_stands_beside_its_rows(log):
    log.plan("parts", beta=1, rationale=REASON)
    data = cases.class_splits(list("abcd"), 0, rows=600)
    for frame in (data["validation"], data["test"]):
        frame["line"] = np.resize(["A", "B"], 600)
    log.record("parts", model="cnn", group_col="line", **data)
    rows = data["test"].query("line == 'A'")
    said = np.array(list("abcd"))[rows.filter(regex=r"s\d").to_numpy().argmax(1)]
    recall = rate(recall_score(rows.label, said, average="macro"))
    groups = page_of(log, "parts").sections["groups"]
    assert "line candidate rows macro F1 macro recall macro precision" in groups
    assert re.search(rf"A cnn 300 \S+ \[[^]]*\] {recall}", groups)


def test_curves_of_a_score_that_falls_with_risk_carry_the_users_thresholds(log):
    rows = simulated(1).assign(score=lambda rows: 900 - 600 * rows.score)
    run = log.record("faults", model="credit", validation=rows, lower_is_positive=True)
    curve, point = page_of(log).charts["curves-validation"]["data"]
    for threshold, recall in zip(curve["customdata"], curve["x"], strict=True):
        caught = rows.query("label == 1").score <= threshold + 1e-3
        assert caught.mean() == pytest.approx(recall, abs=0.007)
    assert point["x"] == pytest.approx([run.metrics["recall"]], rel=1e-4)
    assert "or lower" in curve["hovertemplate"]
