"""Simulated experiments that stretch a report, and a reader for the page."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import COUNTS, REASON, simulated
from label_helpers import plan_tags, wide
from markdown_it import MarkdownIt

DEPLOYED = {
    "min_recall": 0.6,
    "max_alerts_per_day": 800,
    "events_per_day": 10_000,
    "deploy_prevalence": 0.03,
    "cost_fn": 100,
    "cost_fp": 5,
}
KOREAN_REASON = "고장을 놓치면 데이터를 잃지만, 오탐은 검토에 10분이 들 뿐이다."
KOREAN_MODELS = [
    f"반도체 공정 결함 탐지를 위한 사전 학습 {kind} 기반 분류 모델 운영 배포 후보 최종본"
    for kind in ("합성곱", "트랜스포머", "앙상블")
]
HOSTILE = (
    "</script><script>document.title='run'</script><img src=x onerror=\"document.title='run'\">"
    "<a href='x'>a</a> &amp; %{x} $y$ [red]|`*_\x1b[2J\u202e"
)


def splits(seed, skill=2.5, sites=("north", "south"), blind=None, rows=1500):
    """Validation and test rows with a `site`. On the site `blind`, positives score low."""
    made = {}
    for split, rows_seed in (("validation", 1), ("test", 2)):
        frame = simulated(rows_seed, seed, rows=rows, skill=skill)
        frame["site"] = [sites[row % len(sites)] for row in range(rows)]
        frame.loc[(frame.site == blind) & (frame.label == 1), "score"] *= 0.05
        made[split] = frame
    return made | {"group_col": "site"}


def class_splits(names, seed, skill=2.5, rows=3000):
    """A score for each class, the later classes ever rarer."""
    made = {}
    for split, rows_seed in (("validation", 1), ("test", 2)):
        shares = np.geomspace(8, 1, len(names))
        labels = np.random.default_rng(rows_seed).choice(len(names), rows, p=shares / shares.sum())
        scores = np.random.default_rng([rows_seed, seed]).normal(size=(rows, len(names)))
        scores[np.arange(rows), labels] += skill
        frame = pd.DataFrame(scores, columns=[f"s{at}" for at in range(len(names))])
        ids = [f"{split}-{row}" for row in range(rows)]
        made[split] = frame.assign(id=ids, label=np.array(names)[labels])
    return made | {"class_score": {name: f"s{at}" for at, name in enumerate(names)}}


def full(log, experiment="full", models=("gbm", "forest"), sites=("north", "south"), text=REASON):
    """Something for every section."""
    log.plan(experiment, beta=2, rationale=text, **DEPLOYED)
    runs = [
        log.record(
            experiment, model=model, seed=seed, **splits(10 * at + seed, skill, sites, blind)
        )
        for at, (model, skill, blind) in enumerate(
            zip(models, (2.8, 4.5), (None, sites[1]), strict=True)
        )
        for seed in range(3)
    ]
    log.promote(runs[0], reason=text)
    log.observe(runs[0], events=70_000, alerts=4000, confirmed=1500, missed=300, days=7, note=text)
    return experiment


def hostile(log):
    return full(log, HOSTILE, (HOSTILE, "=1+1"), ("2026-01-01", HOSTILE), f"{REASON} {HOSTILE}")


def fifty_in_korean(log):
    log.plan("디스크 고장 예측", beta=2, rationale=KOREAN_REASON, min_recall=0.7, min_precision=0.3)
    sites = [f"서울 데이터센터 {number}호" for number in range(1, 16)]
    for at in range(50):
        log.record(
            "디스크 고장 예측",
            model="그래디언트 부스팅" if at % 2 else "random-forest-with-balanced-subsamples",
            params={"depth": at // 2 % 5 + 3, "trees": 100 * (at // 10 + 1)},
            **splits(at, 1.9 + at / 45, sites, rows=900),
        )
    return "디스크 고장 예측"


def many_classes(log, classes=24, models=("cnn", "vit")):
    experiment = f"classes-{classes}"
    log.plan(experiment, beta=1, rationale=REASON, metric="balanced_accuracy", min_recall=0.4)
    names = [f"결함 유형 {at}" if at % 3 else f"surface-scratch-{at}" for at in range(classes)]
    for at, model in enumerate(models):
        log.record(experiment, model=model, **class_splits(names, at, 2.4 + at / 4))
    return experiment


def eight_classes(log):
    """Long Korean names that differ only in the middle, and a line on which one class is lost."""
    log.plan("eight", beta=1, rationale=KOREAN_REASON)
    names = [f"웨이퍼 표면 결함 분류 기준 제{at}형 미세 균열 및 이물질 부착" for at in range(8)]
    for at, model in enumerate(KOREAN_MODELS):
        data = class_splits(names, at, 2.4 + at / 4)
        for frame in (data["validation"], data["test"]):
            frame["line"] = np.resize(["A", "B", "C"], len(frame))
            frame.loc[(frame.line == "B") & (frame.label == names[1]), "s1"] -= 3 * (at == 0)
        log.record("eight", model=model, group_col="line", **data)
    return "eight"


def sweep(log):
    """Params that differ in the middle. The two worst candidates collapse on one site."""
    log.plan("sweep", beta=2, rationale=REASON)
    for at in range(14):
        params = {
            "colsample_bytree": (0.6, 0.8)[at % 2],
            "learning_rate": (0.01, 0.03, 0.1, 0.3)[at // 2 % 4],
            "min_child_weight": (1, 5)[at // 8],
        }
        data = splits(at, 2.6 + at / 20, blind="south" if at < 2 else None, rows=900)
        log.record("sweep", model="gradient-boosted-trees", params=params, **data)
    return "sweep"


TAGS = {f"tag {number}": 0.1 for number in range(10)}
TAGS |= {"spam": 0.3, "threat": 0.15, "never": 0, HOSTILE: 0.1, KOREAN_MODELS[0]: 0.01}


def tagged_rows(seed, model):
    """gbm is the better model on every label but spam. In service it fails on threat."""
    rows = wide(seed, labels=TAGS, skill=1.5 if model == "linear" else 3)
    rows["spam_score"] = wide(
        seed, labels={"spam": 0.3}, skill=4 if model == "linear" else 1
    ).spam_score
    if model == "gbm in service":
        rows["threat_score"] *= 0.3
    return rows


def tagged(log):
    """Several labels to a row, of which one has its own terms and one has no positives."""
    plan_tags(log, events_per_day=10_000)
    reason = "A missed threat may cost a life."
    log.plan("tags", for_label="threat", beta=4, min_recall=0.6, rationale=reason)
    gbm, _ = (
        log.record(
            "tags", model=model, validation=tagged_rows(1, model), test=tagged_rows(2, model)
        )
        for model in ("gbm", "linear")
    )
    log.promote(gbm, reason=REASON)
    log.observe(gbm, batch=tagged_rows(3, "gbm in service"), days=1)
    return "tags"


def counts_alone(log):
    log.plan("counts", beta=2, rationale=REASON)
    log.record("counts", model="vendor", **COUNTS)
    return "counts"


class Page(HTMLParser):
    """A report's sections as text, its charts as data, and every tag in it."""

    def __init__(self, path):
        super().__init__()
        self.sections, self.charts, self.tags = {"header": ""}, {}, []
        self._section, self._open = "header", {}
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self._open = {"tag": tag, **dict(attrs)}
        self.tags.append(self._open)
        if tag == "section":
            self._section = self._open["id"]
            self.sections[self._section] = ""

    def handle_endtag(self, tag):
        self._open = {}

    def handle_data(self, data):
        if "data-chart" in self._open:
            self.charts[self._open["data-chart"].removeprefix("chart-")] = json.loads(data)
        elif self._open.get("tag") not in ("script", "style") and data.strip():
            self.sections[self._section] += f"{data.strip()} "


_SECTION_OF = {
    "Model card": "card",
    "Approvals and corrections": "approvals",
    "The plan": "plan",
    "By label": "labels",
    "Precision and recall": "curves",
    "How much β matters": "beta",
}


def prose(path):
    """Each section's words, from a report in either format."""
    if Path(path).suffix == ".md":
        text = MarkdownIt("commonmark").enable("table").render(Path(path).read_text("utf-8"))
        path = Path(path).with_suffix(".md.html")
        opened = re.sub(
            "<h2>(.*?)</h2>",
            lambda h: f'<section id="{_SECTION_OF.get(h[1], h[1].lower())}">',
            text,
        )
        path.write_text(opened, encoding="utf-8")
    return Page(path).sections
