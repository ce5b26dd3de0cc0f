"""The HTML report: the file, and the page in a real browser."""

import json
import os
import random
import re
import resource
import sys

import pytest
from playwright.sync_api import expect, sync_playwright
from support.cli import COMMAND, TIMEOUT_S, created, event, limited, program, related, updated

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><!--<script>$data '\\"
BIG = 123456789012345678901234567890

expect.set_options(timeout=TIMEOUT_S * 1000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(ag, browser):
    """Writes a report and opens it. The page may raise no error, and ask for nothing but itself."""
    page = browser.new_page(viewport={"width": 1360, "height": 800})
    address, problems = (ag.cwd / "report.html").as_uri(), []
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("request", lambda request: request.url.partition("#")[0] == address or problems.append(request.url))
    page.on("console", lambda message: problems.append(message.text))

    def opened(*args):
        page.result = ag("report", "-o", "report.html", *args).json
        page.problems = problems
        page.goto("about:blank")
        page.goto(address)
        return page

    yield opened
    page.close()
    assert problems == []


@pytest.fixture
def story(ag, run):
    figures = {"estimated_cost_usd": 0.25, "usage": {"total_tokens": 1200}, "dur_ms": "1500"}
    ag.batch(
        event("llm.requested", {"model": "m1", "prompt": "plan the café"}),
        event("llm.responded", {"model": "m1"}, caused_by=2, actor="llm", ctx=figures),
        created("task", {"title": "design", "n": BIG}, caused_by=3),
        created("task", {"title": "build"}),
        related("task#1", "blocks", "task#2"),
        updated("task#1", {"title": "drawn"}, actor="user", caused_by=6),
    )
    return run


def box(page, object_id):
    return page.locator("#graph").get_by_role("button", name=object_id, exact=True)


def seqs(page):
    return [int(text) for text in page.locator(".event > :first-child").all_text_contents()]


def data_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


def test_the_result_describes_the_file_and_a_dash_prints_it(ag, story):
    result, path = ag("report", "-o", "a.html").json, ag.cwd / "a.html"
    size = path.stat().st_size
    assert result == {"run": story, "against": None, "path": str(path), "bytes": size, "events": 7, "left_out": []}
    assert ag("report", "-o", "-").out == ag("report", "--output=-").out == path.read_text()
    assert {entry.name for entry in ag.cwd.iterdir()} == {"a.html", "store"}


def test_a_large_diff_is_cut_to_its_limits_and_keeps_every_digit(ag, run):
    ag.batch(created("wide", {f"f{n}": BIG for n in range(21)}))
    fork = ag.fork(run, 2)
    wider = updated("wide#1", {f"f{n}": BIG + 1 for n in range(21)})
    ag.batch(wider, *(created("a", {"n": n}) for n in range(20_000)), run=fork)
    left_out = ag("report", "-o", "a.html", "--run", fork, "--against", run).json["left_out"]
    assert any("the first 20,000 objects" in gap for gap in left_out)
    assert any("not listed: 19,500" in gap for gap in left_out)

    data = data_of(ag.cwd / "a.html")
    objects = data["diff"]["objects"]
    assert objects["counts"] == {"added": 19_999, "removed": 0, "changed": 1}
    assert [row["key"] for row in objects["rows"]] == [["wide#1"], *([f"a#{n}"] for n in range(1, 500))]
    wide = objects["rows"][0]
    assert (len(wide["paths"]), wide["more"]) == (20, True)
    assert [data["texts"][number] for number in wide["paths"][0][1:]] == [str(BIG), str(BIG + 1)]
    assert len(ag("diff", run, fork).json["objects"]["added"]) == 20_000


def test_a_short_options_value_is_never_an_option(ag, story):
    assert ag("report", "-o", "--help").json["path"] == str(ag.cwd / "--help")
    assert "-o" in ag("report", "-o", status=2).message
    assert "-o, --output FILE" in ag("help", "report").out


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("", "is empty"),
        (".", "names a folder"),
        ("new/", "names a folder"),
        ("none/a.html", "there is no folder"),
        ("pipe", "not a regular file"),
        ("store/ag-catalog.db", "belongs to the store"),
    ],
)
def test_a_bad_path_is_refused(ag, run, path, reason):
    os.mkfifo(ag.cwd / "pipe")
    assert reason in ag("report", "-o", path, status=2).message
    assert len(ag.events()) == 1


def test_a_failure_leaves_the_old_page_and_nothing_else(ag, run):
    ag.batch(*(event("x.a", {"text": "x" * 50_000}) for _ in range(40)))
    ag("graph")
    (ag.cwd / "a.html").write_text("old")
    full = limited(resource.RLIMIT_FSIZE, 1 << 20)
    message = ag("report", "-o", "a.html", status=5, preexec_fn=full).message
    assert message.startswith(f"cannot write {ag.cwd / 'a.html'}: ")
    ag("report", "-o", "a.html", "--against", "r1700000000-abcd", status=3)
    ag("report", "-o", "a.html", "--at", 99, status=2)
    assert (ag.cwd / "a.html").read_text() == "old"
    assert {entry.name for entry in ag.cwd.iterdir()} == {"a.html", "store"}


def test_a_link_is_followed_and_a_private_page_stays_private(ag, run):
    (ag.cwd / "real.html").touch(0o600)
    (ag.cwd / "link.html").symlink_to("real.html")
    ag("report", "-o", "link.html")
    assert data_of(ag.cwd / "real.html")["run"]["run"] == run
    assert (ag.cwd / "real.html").stat().st_mode & 0o777 == 0o600


@pytest.mark.long
def test_huge_payloads_make_neither_a_huge_page_nor_a_huge_process(ag, run):
    for _ in range(4):
        ag.batch(*(created("a", {"text": "<" * 1_000_000}) for _ in range(40)))
    ag.batch(event("x.small", {"text": "whole"}), updated("a#1", {"n": 1}))
    ag("graph", "--id", "none")
    # A child's peak starts from its parent's size, so the parent is a small process.
    peak = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    process = ag.spawn("-c", peak, COMMAND, "report", "-o", "a.html", program=(sys.executable,))
    result, peak_size = map(json.loads, process.communicate(timeout=TIMEOUT_S)[0].splitlines())
    assert peak_size * (1 if sys.platform == "darwin" else 1024) < 150 << 20
    assert result["bytes"] < 17 << 20
    assert [gap.rpartition(": ")[2] for gap in result["left_out"]] == ["1.", "320."]
    assert '{"text":"whole"}' in data_of(ag.cwd / "a.html")["texts"]


def test_the_timeline_filters_and_opens_an_event(story, visit):
    page = visit()
    assert seqs(page) == [1, 2, 3, 4, 5, 6, 7]
    page.get_by_label("Filter events").fill("CAFÉ plan")
    assert seqs(page) == [2]
    expect(page.locator("#timeline-status")).to_have_text("1 of 7 events")
    page.get_by_label("Filter events").fill("")
    page.get_by_label("Filter by actor").select_option("user")
    assert seqs(page) == [7]
    page.get_by_label("Filter by actor").select_option("")
    page.get_by_label("Filter by type").select_option("object.created")
    assert seqs(page) == [4, 5]
    page.click("#event-4")
    expect(page.locator("#payload")).to_contain_text(f'"n": {BIG}')
    expect(page.locator("#causes button")).to_have_text(["2 llm.requested", "3 llm.responded"])
    expect(page.locator("#graph-status")).to_have_text("1 object, 0 edges")


def test_a_click_shows_an_objects_history_and_the_slider_its_past(story, visit):
    page = visit()
    box(page, "task#1").click()
    expect(page.locator("#object-data")).to_contain_text(f'"title": "drawn", "n": {BIG}')
    expect(page.locator("#history button")).to_have_text(["4 object.created", "3", "7 object.updated", "6"])
    expect(page.locator("#causes button")).to_have_text(["2 llm.requested", "3 llm.responded", "4 object.created"])
    expect(page.locator("#edges li")).to_have_text(["blocks → task#2"])
    page.locator("#seq").click()  # its middle
    expect(page.locator("output")).to_have_text(re.compile("seq [34] of 7"))
    page.locator("#seq").fill("5")
    expect(page.locator("#object-data")).to_contain_text('"title": "design"')
    page.locator("#seq").fill("0")
    expect(page.locator("#details")).to_contain_text("Not yet created")
    expect(page.locator(".object")).to_have_count(0)


def test_the_graph_can_be_searched_dragged_and_zoomed(story, visit):
    page = visit()
    page.get_by_label("Find objects").fill("build")
    expect(page.locator(".object .id")).to_have_text(["task#2"])
    fitted = box(page, "task#2").bounding_box()
    box(page, "task#2").hover()
    page.mouse.down()
    page.mouse.move(fitted["x"] + fitted["width"], fitted["y"], steps=3)
    page.mouse.up()
    assert box(page, "task#2").bounding_box()["x"] > fitted["x"]
    expect(box(page, "task#2")).to_have_attribute("aria-pressed", "false")
    page.get_by_label("Zoom in").click()
    assert box(page, "task#2").bounding_box()["width"] > fitted["width"]
    page.get_by_label("Fit the graph").click()
    assert box(page, "task#2").bounding_box() == fitted


def test_the_keyboard_reaches_everything(story, visit):
    page = visit()
    for key in ("[", "/", "Tab", "Tab", "Tab", "ArrowUp"):
        page.keyboard.press(key)
    expect(page.locator("#timeline")).to_have_attribute("aria-activedescendant", "event-5")
    for key in (*["Tab"] * 5, "Enter", "]"):
        page.keyboard.press(key)
    expect(page.locator("#details h2")).to_have_text("task#1")
    expect(box(page, "task#1")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#details h2")).to_have_text("relation.created")
    page.get_by_role("tab").first.press("ArrowRight")
    expect(page.locator("#calls-panel")).to_be_visible()


def test_the_colours_follow_the_system_until_they_are_switched(run, visit):
    page = visit()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_cost_and_the_diff(ag, story, visit):
    fork = ag.fork(story, 5)
    ag.batch(updated("task#1", {"n": BIG + 1}), created("note"), run=fork)
    page = visit("--against", fork)
    expect(page.locator("#totals dd")).to_have_text(["7", "1", "$0.25", "1,200", "1.5 s"])
    page.get_by_role("tab", name="Cost").click()
    expect(page.get_by_role("row").filter(has_text="m1").first).to_contain_text("$0.25")
    page.get_by_label("Latency by seq").locator("rect").click()
    expect(page.locator("#details h2")).to_have_text("llm.responded")
    page.get_by_role("tab", name="Diff").click()
    assert [
        row.locator("td").all_text_contents() for row in page.locator(".changes:not(.of-calls) tbody tr").all()
    ] == [
        ["changed", "task#1", "title", '"design"', '"drawn"'],
        ["", "", "n", str(BIG + 1), str(BIG)],
        ["removed", "note#1", "", "{}", "\N{EN DASH}"],
        ["added", "task#1 blocks → task#2", "", "\N{EN DASH}", "{}"],
    ]


def test_trials_have_a_panel_once_there_are_any(ag, story, visit):
    expect(visit().get_by_role("tab", name="Trials")).to_have_count(0)
    for name, text in (("change", json.dumps(created("note"))), ("cases", '{"id":1}'), ("holdout", '{"id":2}')):
        (ag.cwd / name).write_text(text)
    files = ("--change", "change", "--cases", "cases", "--holdout", "holdout")
    ag("trial", *files, "--label", HOSTILE, "--eval", """sed 's/}/,"score":1}/'""")
    page = visit()
    page.get_by_role("tab", name="Trials").click()
    cells = ["t1", "rejected", "held-out", "no significant gain", "baseline 1 (0.207", "candidate 1 (0.207"]
    expect(page.locator(".trials td")).to_contain_text(cells)
    assert "trials" not in data_of(ag.cwd / ag("report", "-o", "early.html", "--at", 7).json["path"])


def test_beliefs_have_a_panel_with_their_lives_and_links(ag, run, visit):
    ag("pack-load", "beliefs")
    for text in ("I live in Paris", "I moved to Oslo", "I live in Paris", HOSTILE):
        ag("beliefs", "observe", "--verbatim", text)
    page = visit()
    page.get_by_role("tab", name="Beliefs").click()
    cells = ["belief#1", "I live in Paris", "disputed", "active → deprecated → disputed", "belief#2 supersedes it"]
    expect(page.locator(".beliefs td")).to_contain_text(cells)
    objects = data_of(ag.cwd / ag("report", "-o", "other.html").json["path"])["objects"]
    assert {key.partition("#")[0] for key, _ in objects} == {"percept", "belief"}


def test_the_graph_at_every_seq_is_the_commands(ag, run, visit):
    dice = random.Random(4)

    def change():
        one, other = (f"a#{dice.randint(1, 6)}" for _ in range(2))
        edge = {"src": one, "kind": dice.choice("pq"), "dst": other}
        of_object = [
            updated(one, {dice.choice("xy"): dice.choice([None, 1, {"z": 2}])}),
            event("object.removed", {"id": one}),
        ]
        revival = event("object.replaced", {"id": one, "data": {"pad": "r" * 900}})
        return dice.choice([*of_object, revival, event("relation.removed", edge), *[related(**edge)] * 3])

    ag.batch(*[created("a", {"pad": "p" * 900})] * 5, *(change() for _ in range(20)))
    ag.env["AG_RUN"] = ag.fork(run, 20)
    ag.batch(*(change() for _ in range(25)))
    page = visit()
    for seq in range(0, 46, 5):
        page.locator("#seq").fill(str(seq))
        objects = ag.objects("--at", seq)
        assert sorted(page.locator(".object:not(.missing) .id").all_text_contents()) == sorted(objects)
        kinds = [kind for label in page.locator(".edge text").all_text_contents() for kind in label.split(", ")]
        assert sorted(kinds) == sorted(kind for _, kind, _ in ag.edges("--at", seq))
        for object_id, data in objects.items():
            box(page, object_id).press("Enter")
            assert json.loads(page.locator("#object-data pre").text_content()) == data


def test_users_text_stays_text(ag, visit):
    run = ag.env["AG_RUN"] = ag.start("--goal", HOSTILE + "\x1b\u202e", "--tags", json.dumps([HOSTILE, BIG, {}]))
    data = {HOSTILE: HOSTILE, "__proto__": "\ud800\n", "deep": json.loads("[" * 400 + "]" * 400)}
    call = event("tool.responded", {"name": HOSTILE}, ctx={"dur_ms": 5, HOSTILE: HOSTILE})
    long_names = [related("a#1", "k" * 5000 + end, "__proto__") for end in "12"]
    ag.batch(created("a", data), related("a#1", HOSTILE, HOSTILE), call, *long_names)
    page = visit("--against", ag.fork(run, 1))
    expect(page.locator("h1")).to_have_text(HOSTILE + "\\u001b\\u202e")
    expect(page.locator("#summary")).to_contain_text(str(BIG))
    expect(page.locator("#graph-status")).to_have_text("1 object, 3 edges")
    for seq in range(1, 7):
        page.click(f"#event-{seq}")
    box(page, HOSTILE).click()
    expect(page.locator("#details h2")).to_have_text(HOSTILE)
    box(page, "a#1").click()
    assert json.loads(page.locator("#object-data pre").text_content()) == data
    for panel in ("calls", "cost", "diff"):
        page.click(f"#{panel}-tab")
        expect(page.locator(f"#{panel}-panel")).to_contain_text(HOSTILE)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.title().startswith(run)
    assert "very long names" in page.result["left_out"][0]


def test_the_policy_forbids_requests_and_markup(run, visit):
    page = visit()
    assert page.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"
    assert page.evaluate("try { document.body.innerHTML = 'x' } catch (error) { error.name }") == "TypeError"
    assert any("Content Security Policy" in problem for problem in page.problems)
    page.goto("about:blank")
    page.problems.clear()


def test_a_fork_without_events_has_a_page(ag, run, visit):
    page = visit("--run", ag.fork(run, 0), "--against", run)
    expect(page.locator("#timeline-status")).to_have_text("0 events")
    for panel, text in (("cost", "No event here"), ("diff", "No differences")):
        page.click(f"#{panel}-tab")
        expect(page.locator(f"#{panel}-panel")).to_contain_text(text)


def chain(objects):
    for n in range(1, objects + 1):
        yield created("a", {"n": n})
        yield related(f"a#{n}", "after", f"a#{max(n - 1, 1)}")
        yield updated("a#1", {"n": n}, caused_by=4 * n - 1)
        yield event("x.tick", {"word": f"w{n}w"})


def test_ten_thousand_events_are_all_there_and_few_are_drawn(ag, run, visit):
    ag.batch(*chain(2500))
    page = visit()
    assert (page.result["events"], page.result["left_out"]) == (10_001, [])
    expect(page.locator("#graph-status")).to_have_text("2,500 objects, 2,500 edges · showing 24 changed last")
    page.locator("#seq").fill("5001")
    expect(page.locator("#event-5001")).to_be_in_viewport()
    box(page, "a#1").click()
    expect(page.locator("#object-data")).to_contain_text('"n": 1250')
    expect(page.locator("#graph-status")).to_contain_text("nearest to a#1")
    assert page.locator("*").count() < 2000
    page.get_by_label("Filter events").fill("w77w")
    assert seqs(page) == [309]


@pytest.mark.long
def test_a_longer_run_keeps_its_end_and_says_what_is_missing(ag, run, visit):
    ag.batch(*chain(8000))
    page = visit("--against", ag.fork(run, 1))
    assert page.result["events"] == 20_000
    assert page.locator("#gaps li").all_text_contents() == [gap.replace("`", "") for gap in page.result["left_out"]]
    for missing in ("Events 1 to 12,001", "998 objects and 999 edges", "not listed: 15,000"):
        expect(page.locator("#gaps")).to_contain_text(missing)
    page.locator("#seq").press("Home")
    box(page, "a#1").press("Enter")  # the graph opens at a readable size, so most of it is out of view
    expect(page.locator("#object-data")).to_contain_text('"n": 3000')
    expect(page.locator("#causes")).to_contain_text("before this page's first event")
    page = visit("--at", 12_001)
    expect(page.locator("#timeline-status")).to_have_text("12,001 events")
    expect(page.locator("#gaps")).to_contain_text("Events after 12,001")


@pytest.fixture
def job(ag, run):
    ag("llm", "--model", "m", "--via", "cat", 'First line\nsay "señor" in C:\\dir')
    ag("call", "--name", "lint", "--", "sh", "-c", "echo too long >&2; exit 3", status=3)
    ag.emit("tool.requested", {"name": "cut"})
    return run


def test_a_run_without_a_graph_opens_on_its_calls(ag, job, visit):
    page = visit("--against", ag("fork", job, "--answer", "2=Second line").json["run"])
    assert page.locator("#call-2 pre").first.inner_text() == 'First line\nsay "señor" in C:\\dir'
    expect(page.locator("#totals")).to_contain_text("1 call with no price")
    page.locator("#totals div", has_text="Failed").get_by_role("button").click()
    expect(page.locator(".call")).to_contain_text([re.compile("lint.*too long.*exit status 3", re.S)])
    page.get_by_label("Filter the calls").select_option("Failed and unanswered")
    expect(page.locator(".call .tag")).to_have_text(["failed", "unanswered"])
    page.get_by_role("tab", name="Diff").click()
    expect(page.locator(".of-calls del")).to_have_text(["Second"])


def test_the_address_keeps_the_tab_and_the_event(job, visit):
    page = visit()
    page.get_by_role("tab", name="Timeline").click()
    page.click("#event-4")
    page.get_by_role("tab", name="Cost").click()
    page.reload()
    expect(page.locator("#cost-panel")).to_be_visible()
    expect(page.locator("#details h2")).to_have_text("tool.requested")
    page.go_back()
    expect(page.locator("#event-4")).to_have_attribute("aria-selected", "true")
    page.go_back(), page.go_back()
    expect(page.locator("#calls-panel")).to_be_visible()


def test_search_finds_what_is_shown_and_clearing_it_keeps_the_place(ag, job, visit):
    ag.batch(created("a", {"path": 'a "b" C:\\señor'}), *(event("x.a", {"n": n}) for n in range(500)))
    page = visit()
    page.get_by_label("Find objects").fill('"b" c:\\señor')
    expect(page.locator(".object .id")).to_have_text(["a#1"])
    page.locator("#timeline").evaluate("list => list.scrollTop = 26 * 200")
    for query, found in (('"señor" C:\\dir', [2, 3]), ('"b" C:\\sen\u0303or', [7]), ("too long", [4, 5])):
        page.get_by_label("Filter events").fill(query)
        assert seqs(page) == found
    page.get_by_label("Filter events").fill("")
    expect(page.locator("#event-201")).to_be_in_viewport()
    page.get_by_label("Filter events").fill("too long")
    page.click("#event-5")
    page.get_by_label("Filter events").fill("")
    expect(page.locator("#event-5")).to_be_in_viewport()


def test_a_phone_shows_a_tapped_event_and_nothing_overflows(ag, job, visit):
    ag.batch(*chain(40), event("llm.responded", {"model": "m" * 70, "text": "w" * 900}, ctx={"dur_ms": 9}))
    page = visit("--against", ag.fork(job, 1))
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.locator("#graph > g")).to_have_attribute("transform", re.compile(r"scale\((0\.9|1)"))
    page.click("#event-166")
    expect(page.locator("#details h2")).to_be_in_viewport()
    page.click("#close")
    overflowing = (
        "[...document.querySelectorAll('html, .card, #panels > *')].filter(e => e.scrollWidth > e.clientWidth).length"
    )
    for tab in page.get_by_role("tab").all():
        tab.click()
        assert page.evaluate(overflowing) == 0, tab.text_content()


def test_rankings_cover_a_long_run_and_an_import_has_its_own_time(ag, visit):
    asked = [{"role": "user", "content": "the slow question", "timestamp": 1e9}]
    ag("import", "-", stdin=json.dumps([*asked, {"role": "assistant", "content": "yes", "timestamp": 1e9 + 60}]))
    expect(visit("--run", "last").locator("#summary")).to_contain_text("2001")
    ag.batch(*[event("x.a", ctx={"dur_ms": 1})] * 20_001, run=ag.fork("last", 4))
    page = visit("--run", "last")
    page.get_by_role("tab", name="Cost").click()
    expect(page.locator(".ranking tbody tr").first).to_contain_text(re.compile("the slow question.*60 s"))
    page.locator(".ranking button").first.click()
    expect(page.locator(".call")).to_contain_text(["yes"])
