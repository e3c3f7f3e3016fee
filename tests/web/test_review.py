"""A reviewer's way through the pages: from what needs attention to the run that it is about."""

import shlex

from helpers import REASON, WHY, record_verified, simulated
from ui_helpers import Client

from evallog.report.links import linker


def test_a_warning_on_the_home_page_is_a_sentence_that_leads_to_its_card(log):
    champion = record_verified(log)
    log.promote(champion, reason=REASON)
    log.observe(champion, events=100_000, alerts=90_000)
    get = Client()
    home = get("/")
    assert "behaved differently in service than on test (prior-shift)." in home.text
    assert "The audit passes" in home.text and "not blind" in home.text
    for page in (get(home.link("#finding-prior-shift")), get(f"/runs/{champion.id}")):
        assert "#finding-prior-shift" in page.links
        assert [tag["tag"] for tag in page.tags if tag.get("id") == "finding-prior-shift"] == [
            "article"
        ]
    log.waive(champion, "prior-shift", reason="The feed was doubled that week.")
    page = get(f"/runs/{champion.id}")
    assert "The feed was doubled" in page.text and "#finding-prior-shift" not in page.links


def test_a_retuning_that_waits_for_approval_shows_on_the_way_to_it(log, cli, monkeypatch):
    log.plan("busy", beta=2, rationale=REASON, reviewer=["rita"])
    champion = record_verified(log, experiment="busy")
    monkeypatch.setenv("EVALLOG_USER", "rita")
    log.approve(champion, reason=REASON)
    log.promote(champion, reason=REASON)
    log.plan("busy", min_precision=0.8, amend=WHY)
    monkeypatch.setenv("EVALLOG_USER", "ann")
    retuned = log.retune(champion, reason=WHY).id
    get = Client()
    for address in ("/", "/experiments/busy", f"/runs/{champion.id}"):
        assert f"/runs/{retuned}" in get(address).links
    assert f"as run {retuned} : {WHY}" in get("/experiments/busy").text
    page = get(f"/runs/{retuned}")
    assert "waits for the approval of rita" in page.text
    monkeypatch.setenv("EVALLOG_USER", "rita")
    cli(*page.code[0].replace("WHY", "Precision-is-enough-for-us.").split()[1:])
    assert "waits for" not in get(f"/runs/{retuned}").text


def test_a_runs_page_tells_what_was_done_to_it(log):
    run, other = record_verified(log, test_set="march"), record_verified(log, "forest")
    log.errors(run, split="test")
    log.promote(run, reason="It catches the most.")
    log.retract(log.observe(run, events=1000, alerts=987), reason="The feed was doubled.")
    log.observe(run, events=1000, alerts=123)
    truth = simulated(2).query("label == 0").head(3).assign(label=1)[["id", "label"]]
    log.relabel("faults", test_set="march", truth=truth, reason="Three disks failed late.")
    get = Client()
    before, _, history = get("/runs/faults@champion").text.partition(" History ")
    assert "123" in before and "987 alerts" not in before and "123 alerts" not in history
    told = ["Read the test rows", "It catches the most.", "987 alerts", "doubled", "failed late"]
    assert sorted(told, key=history.index) == told
    history = get(f"/runs/{other.id}").text.partition(" History ")[2]
    assert [words for words in told if words in history] == ["failed late"]


def test_a_diff_marks_the_champion_and_a_run_that_no_longer_counts(log):
    champion, other = record_verified(log), record_verified(log, "forest")
    log.promote(champion, reason=REASON)
    log.retract(other, reason=WHY)
    text = Client()(f"/diff/{champion.id}/{other.id}").text
    assert "in faults champion To" in text and "in faults retracted Swap" in text


def test_a_set_keeps_its_name_where_only_another_run_gave_it(log):
    champion = record_verified(log, test_set="march")
    log.promote(champion, reason=REASON)
    log.plan("faults", min_recall=0.1, amend=WHY)
    unnamed = record_verified(log, "forest")
    get = Client()
    report = get("/experiments/faults").text
    assert "forest on test set 'march'" in report
    assert "under version 1 of the plan, and they under the terms of version 2" in report
    assert log.compare("faults").test_set_name == "march"
    assert unnamed.test_set not in get("/experiments/faults").response.text.partition("</form>")[0]
    assert "forest on test set 'march'" in get("/experiments/faults", test_set="march").text
    listed = get("/runs", sort="F2")
    assert "test march" in listed.row(unnamed.id) and "different sets" not in listed.text


def test_commands_and_flags_in_advice_are_set_as_code():
    link = linker(None, (), {})
    assert link("Use `errors --against` (--min-recall), not a--b or `<b>`.") == (
        'Use <code>errors --against</code> (<code class="flag">--min-recall</code>), not a--b or '
        "`&lt;b&gt;`."
    )


def test_the_first_screen_says_how_a_sound_champion_does_in_service(log):
    champion = record_verified(log)
    log.promote(champion, reason=REASON)
    get = Client()
    assert "In service It has not been observed yet." in get("/experiments/faults").text
    hits, misses = champion.confusion["tp"], champion.confusion["fn"]
    log.observe(champion, events=2000, alerts=champion.alerts, confirmed=hits, missed=misses)
    line = get("/experiments/faults").text.partition("In service It has 1 observation.")[2]
    assert f"had recall {hits / (hits + misses):.3f}" in line[:60]


def test_the_command_for_a_missing_description_works(log, cli):
    get = Client()
    (command,) = (code for code in get("/experiments/faults").code if "--describe" in code)
    cli(*shlex.split(command.replace("TEXT", "Spares"))[1:])
    assert "Intended use Spares" in get("/experiments/faults").text
