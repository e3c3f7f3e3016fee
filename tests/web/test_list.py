"""The list of runs: its ticks, its marks, and what it says of its order."""

from helpers import REASON, record_counts
from ui_helpers import Client

from evallog.web import runs as runs_page


def test_a_tick_goes_along_to_other_pages_and_sorts(log, monkeypatch):
    monkeypatch.setattr(runs_page, "PAGE_SIZE", 2)
    old, _, new = (record_counts(log, f"m{at}", 700 + at, 100).id for at in range(3))
    get = Client()
    first = get("/runs", run=[new, "no such run"])
    second = get(first.link("page=2"))
    assert first.ticked == second.ticked == get(second.link("sort=fbeta")).ticked == [new]
    assert second.runs == [new, old] and "m2, not on this page" in second.text
    assert "run=" not in second.link("format=csv") and new not in second.code[-1]


def test_a_diff_of_one_run_brings_the_same_list_back(log):
    kept, _ = (record_counts(log, model, 700, 100).id for model in ("gbm", "forest"))
    get = Client()
    hidden = [tag for tag in get("/runs", model="gbm").tags if tag.get("type") == "hidden"]
    page = get("/diff", 400, run=kept, **{tag["name"]: tag["value"] for tag in hidden})
    assert "Tick exactly two" in page.text and page.runs == page.ticked == [kept]


def test_the_champion_is_marked_as_of_the_date_shown(log):
    old, new = (record_counts(log, model, 700, 100).id for model in ("old", "new"))
    log.promote(old, reason=REASON)
    then = log.history_rows(kind="promotion")[0]["at"]
    log.promote(new, reason=REASON)
    get = Client()
    for page, holder in [(get("/runs"), new), (get("/runs", as_of=then), old)]:
        assert [run for run in page.runs if "champion" in page.row(run)] == [holder]


def test_runs_with_equal_figures_look_different_if_a_param_or_the_set_differs(log):
    prompt = "Answer yes or no. " * 30
    for at in range(16):
        params = {"a": at % 2, "b": at // 2 % 2, "c": 0.1 + at // 4 % 2 * 1e-9}
        record_counts(
            log, "gbm", 700, 100, params=params | {"prompt": f"{prompt}{at // 8}{prompt}"}
        )
    for name in ("march", "april"):
        record_counts(log, "llm", 700, 100, test_set=name, rows=50_000)
    page = Client()("/runs")
    # The last two words of a line are its time.
    assert len({page.row(run).rsplit(maxsplit=2)[0] for run in page.runs}) == 18


def test_a_sort_says_when_it_crosses_splits_or_sets(log):
    record_counts(log, "tested", 700, 100)
    get = Client()
    assert "sorted by itself" not in get("/runs", sort="F2").text
    record_counts(log, "tuned", 900, 100, split="validation")
    page = get("/runs", sort="F2")
    assert (
        "test runs come first, and then validation" in page.text and "/runs?sort=-F2" in page.links
    )
    assert "different sets" not in page.text
    assert "sorted by itself" not in get("/runs", sort="F2", split="test").text
    record_counts(log, "later", 700, 100, test_set="april", rows=60_000)
    assert "on different sets" in get("/runs", sort="recall").text


def test_macro_averages_are_labelled(log):
    three = {"label": list("aabbccab" * 10), "prediction": list("abbbcaab" * 10)}
    classes = log.record("faults", model="classes", test=three, threshold_source="fixed").id
    get = Client()
    assert "macro F2 macro precision macro recall" in get("/runs").text
    binary = record_counts(log, "binary", 700, 100).id
    page = get("/runs")
    assert "macro" in page.row(classes) and "macro" not in page.row(binary)
    assert "macro F2" not in page.text and "macro recall" in get(f"/runs/{classes}").text
