"""Each page of `ui`, held to the command that it names."""

import codecs
import gzip
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import pytest
from helpers import COUNTS, REASON, ROOT, record_counts, record_verified, simulated, unavailable
from report_cases import HOSTILE, Page
from ui_helpers import Client

import evallog
from evallog.web import runs as runs_page


@pytest.fixture(params=["sqlite", "postgres reader"])
def filled(request, full):
    """The pages of a log with every kind of entry, and its runs' ids."""
    owner = reader = "log.db"
    if request.param != "sqlite":
        owner, reader = map(request.getfixturevalue("team").get, ("owner", "reader"))
    with evallog.connect(owner) as log:
        log.import_log(full[0])
    client = Client(reader)
    yield client, full[1]
    client.database.close()


def shell_words(command):
    if "$'" not in command:
        return shlex.split(command)
    bash = shutil.which("bash") or unavailable("bash is not installed")
    return (
        subprocess.check_output([bash, "-c", f"printf '%s\\0' {command}"]).decode().split("\0")[:-1]
    )


def same_as_its_command(get, cli, address):
    page = get(address)
    _, name, *words = shell_words(page.code[-1])
    for form in ("json", "csv"):
        file = get(page.link(f"format={form}")).response
        assert file.data.decode("utf-8-sig") == cli(name, f"--{form}", *words).out
        assert file.headers["Content-Disposition"].endswith(f".{form}")
    return page


def test_every_view_downloads_what_its_command_prints(filled, cli):
    get, ids = filled
    views = {
        "/": ["1 submission waits for labels"],
        "/experiments/faults": ["Findings", "no labels yet"],
        "/runs?where=recall>%3D0.5&where=seed%3D0&sort=-fbeta&model=": [ids["gbm"][:8]],
        "/runs?experiment=faults&retracted=true": ["retracted", "blind", "declared threshold"],
        "/runs?where=recall>1": ["No runs match"],
        f"/runs/{ids['blind'][:7]}": ["blind: before the log had", "s3://models/april"],
        f"/diff/{ids['gbm']}/{ids['blind']}": ["model_version", "blind"],
    }
    for address, words in views.items():
        text = same_as_its_command(get, cli, address).text
        assert not [each for each in words if each not in text], text
    for run in ids.values():
        assert get(f"/runs/{run}").code[-1].startswith(f"evallog show {run} --full --db")


def test_an_experiments_page_is_its_report_with_links_to_runs(log):
    run = log.record("faults", model="gbm", **COUNTS)
    log.promote(run, reason=REASON)
    log.report("faults", "report.html")
    html = Client()("/experiments/faults").response.text
    Path("live.html").write_text(html, encoding="utf-8")
    live, written = Page("live.html"), Page("report.html")
    assert live.charts == written.charts and list(live.sections) == list(written.sections)
    for name in set(written.sections) - {"header"}:
        assert written.sections[name].replace(" ", "") in live.sections[name].replace(" ", "")
    for name in ("findings", "history"):
        section = html.partition(f'<section id="{name}">')[2].partition("</section>")[0]
        assert f'href="/runs/{run.id}"' in section


def test_a_set_a_split_and_a_date_can_be_chosen(log, cli):
    first = record_counts(log, "old", 800, 100, test_set="january")
    record_counts(log, "new", 700, 100, test_set="february")
    record_counts(log, "tuning", 900, 100, split="validation")
    get = Client()
    offered = [tag["value"] for tag in get("/experiments/faults").tags if tag["tag"] == "option"]
    assert offered[:3] == ["", "february", "january"]
    choices = {
        "test_set=&split=&as_of=": "new",
        "test_set=january": "old",
        "split=validation": "tuning",
        f"test_set={offered[3]}": "tuning",
        f"as_of={first.recorded_at}": "old",
    }
    for query, model in choices.items():
        page = same_as_its_command(get, cli, f"/experiments/faults?{query}")
        assert f"{model} is the only candidate" in page.text
    assert "did not exist yet" in get("/experiments/faults", 400, as_of="2001-01-01").text


def test_pages_hold_every_run_once_in_the_lists_order(log, monkeypatch):
    monkeypatch.setattr(runs_page, "PAGE_SIZE", 3)
    for at in range(9):
        split = "validation" if at % 4 == 0 else "test"
        record_counts(log, f"m{at}", 700 + at % 3, 100, split=split, params={"depth": at % 5})
    get = Client()
    for sort in (None, "fbeta", "-recall", "params.depth", "model"):
        pages = [get("/runs", sort=sort or "")]
        while onward := [tag["href"] for tag in pages[-1].tags if tag.get("rel") == "next"]:
            pages.append(get(onward[0]))
        assert [run for page in pages for run in page.runs] == list(log.runs(sort=sort).id)
        assert len(pages) == 3 and "Runs 7 to 9 of 9" in pages[-1].text
    assert "no runs on this page" in get("/runs", page=4).text
    best = get(get("/runs", where="params.depth=1").link("sort=fbeta"))
    assert get(best.link("sort=-fbeta")).runs == best.runs[::-1] != best.runs


def test_two_ticks_lead_to_a_diff_from_the_older(log):
    old, new = (record_verified(log, model).id for model in ("old", "new"))
    get = Client()
    page = get("/diff", run=[new, old])
    assert page.response.request.path == f"/diff/{old}/{new}" and "On the same rows" in page.text
    assert "takes two runs, not 1" in get("/diff", 400, run=old).text
    log.promote(old, reason=REASON)
    assert f"/diff/{old}/{new}" in get(f"/runs/{new}").links
    assert old in get("/runs/faults@champion").text


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/runs?where=recal>0.5", 400, "Did you mean 'recall'"),
        ("/runs?where=1%3D1;+DROP+TABLE+runs", 400, "which runs do not have"),
        ("/runs?sort=-", 400, "“Sort by” names"),
        ("/runs?as_of=yesterday", 400, "“As of” must be a date"),
        ("/runs?page=0", 400, "The page"),
        ("/runs?page=1e30", 400, "The page"),
        ("/runs?modle=gbm", 400, "no option 'modle'"),
        ("/runs?model=a&model=b", 400, "more than once"),
        ("/runs?model=%00", 400, "NUL"),
        ("/runs?format=parquet", 400, "csv"),
        ("/runs?experiment=fault", 404, "Did you mean 'faults'"),
        ("/runs?experiment=faults&model=gbn", 200, "Did you mean 'gbm'"),
        ("/runs/0123", 404, "There is no run '0123'"),
        ("/runs/faults@champion", 404, "No run holds"),
        ("/diff/0123/4567", 404, "There is no run"),
        ("/experiments/fault", 404, "There is no experiment"),
        ("/experiments/", 400, "name is needed"),
        ("/experiments/faults?test_set=june", 404, "“Set” 'june' does not name one set"),
        ("/experiments/faults?split=train", 400, "“Split” cannot be"),
        ("/experiments/faults?as_of=2001-01-01", 400, "Give a later time in “As of”"),
        ("/experiments/faults?set=june", 400, "no option 'set'"),
        ("/runs?where=params.dpeth%3D3", 200, "No run has the param 'dpeth'"),
        ("/runs?sort=tags.team", 200, "No run has the tag 'team'"),
        ("/sql?query=SELECT+1", 404, "no page at this address"),
        ("/static/frame.html", 404, "no page at this address"),
    ],
)
def test_a_mistake_gets_a_plain_page(log, address, status, words):
    log.record("faults", model="gbm", **COUNTS)
    page = Client()(address, status)
    assert words in page.text and "/" in page.links
    assert status != 400 or " --" not in page.text
    if address.startswith(("/runs?", "/experiments/faults?")) and "format" not in address:
        assert {"tag": "button"} in page.tags


def test_an_empty_log_says_how_to_begin_and_its_commands_work(cli):
    get = Client()
    page = get("/")
    assert "How to begin" in page.text and not os.listdir()
    assert "database-missing" in get("/?format=json", 503).text
    cli("db", "upgrade")
    assert get("/").code == page.code[-3:] and "No runs match" in get("/runs").text
    simulated(1).to_csv("validation.csv", index=False)
    simulated(2).to_csv("test.csv", index=False)
    cli(*shlex.split(page.code[-3])[1:])
    assert "0 runs" in get(get("/").link("/experiments/")).text
    cli(*shlex.split(page.code[-2])[1:])
    assert "1 run" in get("/").text and len(get("/runs").runs) == 1


def test_an_old_schema_is_left_alone_and_shows_once_upgraded(cli):
    released = gzip.decompress((ROOT / "tests/frozen/0001/log.db.gz").read_bytes())
    Path("evallog.db").write_bytes(released)
    get = Client()
    for address in ("/", "/runs", "/runs/ab", "/experiments/any"):
        assert "evallog db upgrade" in get(address, 503).text
    assert Path("evallog.db").read_bytes() == released
    cli("db", "upgrade")
    assert "Evaluation report" in get(get("/").link("/experiments/")).text


def test_a_lost_file_is_no_empty_log_and_may_come_back(log):
    get = Client()
    get("/experiments/faults")
    shutil.move("evallog.db", "moved.db")
    for address in ("/", "/runs", "/experiments/faults"):
        assert "is gone" in get(address, 503).text
    Path("evallog.db").write_text("Not a database. " * 100)
    page = get("/", 503).text
    assert "is not a SQLite database" in page and "put it back or restore a backup" in page
    shutil.move("moved.db", "evallog.db")
    assert "faults" in get("/").text and "was replaced" not in get("/").text


def test_a_replaced_log_is_told_on_every_page_until_the_old_one_is_back(log):
    run = log.record("faults", model="gbm", **COUNTS).id
    log.close()
    get = Client()
    with evallog.connect("other.db") as other:
        other.plan("other", beta=1, rationale=REASON)
    get.database.close()
    shutil.move("evallog.db", "old.db")
    shutil.move("other.db", "evallog.db")
    for page in (get("/"), get("/runs"), get(f"/runs/{run}", 404)):
        assert "was replaced" in page.text and "put the old log back" in page.text
    get.database.close()
    shutil.move("old.db", "evallog.db")
    assert "was replaced" not in get(f"/runs/{run}").text


def test_a_downloaded_csv_tells_excel_that_it_is_utf8_and_the_plain_address_does_not(log, cli):
    log.record("faults", model="고장 예측", **COUNTS)
    get, printed = Client(), cli("list", "--csv").out.encode()
    assert get(get("/runs").link("format=csv")).response.data == codecs.BOM_UTF8 + printed
    assert get("/runs?format=csv").response.data == printed


@pytest.mark.parametrize("left", [None, ""], ids=["deleted", "emptied"])
@pytest.mark.parametrize("form", ["csv", "json", ""])
def test_no_page_or_download_passes_a_lost_log_off_as_empty(log, form, left):
    a, b = (log.record("faults", model=model, **COUNTS).id for model in "ab")
    log.close()
    get = Client()
    if left is None:
        Path("evallog.db").unlink()
    else:
        Path("evallog.db").write_text(left)
    for address in ("/", "/runs", "/experiments/faults", f"/runs/{a}", f"/diff/{a}/{b}"):
        answer = get(address, 503, **({"format": form} if form else {}))
        assert ("is gone" if left is None else "cannot be used") in answer.text
        assert "Content-Disposition" not in answer.response.headers


def test_a_lost_server_gets_a_plain_page_and_no_page_has_the_password(postgres):
    role = postgres.new_role("hunter22")
    url = postgres.new_database(user=role).replace("@", ":hunter22@", 1)
    with evallog.connect(url) as log:
        log.plan("faults", beta=2, rationale=REASON)
    get = Client(url)
    pages = [get("/"), get("/runs")]
    postgres.drop_database(url)
    pages.append(get("/", 503))
    assert "Cannot reach" in pages[-1].text
    assert all(role in each.text and "hunter22" not in each.response.text for each in pages)
    assert "***" not in pages[0].code[-1]


@pytest.mark.parametrize(
    "name", [HOSTILE, "..", "/a//b/", "-x?y=%41#z.csv", "고장\n예측", "a'\\\r\tb"], ids=ascii
)
def test_any_name_has_an_address_and_stays_text(name, cli):
    with evallog.connect() as log:
        log.plan(name, beta=2, rationale=REASON + HOSTILE)
        about = {"params": {"k": HOSTILE}, "note": HOSTILE, "test_set": name}
        a, b = (log.record(name, model=model, **about, **COUNTS) for model in (name, "=1+1"))
        log.promote(a, reason=REASON)
    get = Client()
    home = get("/")
    # As a browser would follow it.
    report = urljoin("/", home.link("/experiments/"))
    addresses = [report, home.link("/runs?"), f"/runs/{a.id}", f"/diff/{a.id}/{b.id}"]
    pages = [home, *map(get, addresses), get("/runs", 400, where=HOSTILE)]
    for page in pages:
        assert not [tag for tag in page.tags if tag["tag"] == "img" or "onerror" in tag]
        assert "<script>" not in page.response.text and "\x1b" not in page.text
    assert pages[2].runs == [b.id, a.id]
    assert ",'=1+1," in get(pages[2].link("format=csv")).response.text
    same_as_its_command(get, cli, report)
    same_as_its_command(get, cli, addresses[1])
