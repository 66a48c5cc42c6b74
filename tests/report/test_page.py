"""The HTML page, in real Chromium and offline."""

import gzip
import json
import re
from base64 import b64decode
from hashlib import shake_128
from pathlib import Path

import pytest
from http_server import HttpServer
from playwright.sync_api import expect

HTML_PAYLOAD = '</script><img src=x onerror="window.owned=1">{{7*7}}'


def record_script(cli, *lines):
    Path("own.py").write_text(
        "import asyncio\nasync def main(run):\n" + "".join(f"    {line}\n" for line in lines)
    )
    Path("own.toml").write_text('topology = "own.py:main"\n[roles.clerk]\nprompt = "Reply."')
    cli("own.toml", "--record", "own.jsonl")
    return "own.jsonl"


def click_mark(page, shape, fraction):
    """Clicks the first column's path of this shape, at a fraction of its length."""
    x, y = page.locator(f"#drawing path.{shape}").first.evaluate(
        """(path, fraction) => {
            const point = path.getPointAtLength(path.getTotalLength() * fraction).matrixTransform(path.getScreenCTM());
            return [point.x, point.y];
        }""",
        fraction,
    )
    page.mouse.click(x, y)


def test_timeline_has_variant_columns_and_agent_lanes(report):
    page = report("event_bus_seed6")
    expect(page.locator("#column-heads h3")).to_have_text(["nobody", "steward", "platform"])
    expect(page.locator("#timeline-heading")).to_have_text("Timeline (scripted)")
    assert {"scanner", "rentals", "owner"} <= set(page.locator(".lane-name title").all_text_contents())
    page.get_by_role("button", name="steward", exact=True).click()
    expect(page.locator("#column-heads h3")).to_have_text(["nobody", "platform"])


def test_real_model_page_is_not_labelled_scripted(report):
    page = report("event_bus_smollm2-135m")
    expect(page.locator(".source")).to_have_text("Model: smollm2-135m")
    assert "scripted" not in page.inner_text("body")


def test_clicking_a_message_shows_its_whole_path(report):
    page = report("event_bus_seed6")
    click_mark(page, "resent", 0.55)  # the duplicate, where it passes between two lanes
    for step in ("published message 4", "duplicate fault", "money acked message 4", "money acked message 12"):
        expect(page.locator("#details")).to_contain_text(step)


def test_clicking_a_call_shows_its_prompt_its_reply_and_its_diff(report):
    page = report("event_bus_seed6")
    label = page.locator("#drawing text", has_text="admin-cons").first.bounding_box()
    page.mouse.click(label["x"] + label["width"] - 4, label["y"] + label["height"] / 2)
    expect(page.locator("#details h4")).to_contain_text(["Prompt", "Reply", "File diff"])
    expect(page.locator("#details")).to_contain_text("answer: fixed")
    expect(page.locator("#details .step").first).to_contain_text("was delivered to ops-tools")  # its cause
    expect(page.locator("#details del")).to_contain_text("0.0.0.0/0")


def test_finding_lists_events_and_link_restores_selection(report):
    page = report("event_bus_seed6")
    page.locator(".finding", has_text="bookings-api/no-rate-limit").first.click()
    expect(page.locator("#details .step", has_text="first problem")).to_contain_text(
        "rentals died before the work"
    )
    page.wait_for_url("**finding=*")
    reopened = report("event_bus_seed6", "#" + page.url.partition("#")[2])
    expect(reopened.locator(".finding[aria-current]")).to_contain_text("bookings-api/no-rate-limit")


def test_the_keyboard_reaches_every_fault(report):
    page = report("event_bus_seed6")
    while page.evaluate("document.activeElement.id") != "lanes":
        page.keyboard.press("Tab")
    fault_kinds = []
    for _ in range(6):
        page.keyboard.press("f")
        fault_kinds.append(page.text_content("#announcement").split(": ")[1].split()[0])
    assert set(fault_kinds) == {"malformed", "misrouted", "duplicate", "orphaned", "crash"}
    page.keyboard.press("v")
    expect(page.locator("#announcement")).to_contain_text("steward")
    page.keyboard.press("Enter")
    expect(page.locator("#details")).to_be_focused()


def compute_luminance(colour):
    channels = [int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(",")]
    red, green, blue = (s / 12.92 if s <= 0.04045 else ((s + 0.055) / 1.055) ** 2.4 for s in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_contrast_meets_wcag(report, scheme):
    page = report("event_bus_seed6")
    page.emulate_media(color_scheme=scheme)

    def get_luminance(name):
        script = (
            "(body, name) => (body.style.caretColor = `var(--${name})`) && getComputedStyle(body).caretColor"
        )
        return compute_luminance(page.locator("body").evaluate(script, name))

    assert (get_luminance("card") > get_luminance("foreground")) == (scheme == "light")
    pairs = [
        (text, fill)
        for text in ("foreground", "muted", "accent", "warning")
        for fill in ("card", "background", "inset")
    ]
    for pair in [*pairs, ("warning", "warning-background"), ("accent", "accent-background")]:
        darker, lighter = sorted(map(get_luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def test_user_and_model_text_is_not_parsed_as_html(cli, report):
    text = json.dumps(HTML_PAYLOAD)
    cassette = record_script(
        cli,
        f"await run.agent({text}, run.ask, 'clerk', {text}, str, lambda prompt: {text})",
        f"run.publish('notes', {{{text}: {text}}}, correlation={text})",
        "await run.quiet()",
        f"run.check({text}, False, {text}, subjects=[{text}])",
        f"raise ValueError({text})",
    )
    page = report(cassette)
    expect(page.locator(".run-error pre")).to_contain_text(f"ValueError: {HTML_PAYLOAD}")
    page.locator(".finding").last.click()
    page.focus("#lanes")
    page.keyboard.press("Home")
    expect(page.locator("#details pre", has_text=HTML_PAYLOAD)).to_have_count(2)  # the prompt and the reply
    assert page.locator("img").count() == 0
    assert page.evaluate("window.owned") is None


def test_user_text_is_not_parsed_as_html_in_tree_comparison_and_hunt(cli, open_page):
    Path("own.toml").write_text(
        f'topology = "own.py:main"\nroles.clerk.prompt = "Reply."\nvariants.{json.dumps(HTML_PAYLOAD)} = {{}}'
    )
    Path("own.py").write_text(f"""
TEXT = {HTML_PAYLOAD!r}
async def serve(run, inbox):
    async for delivery in inbox:
        run.count += 1
        await run.ask("clerk", TEXT * run.count, str, lambda prompt: TEXT)
        delivery.ack()
async def main(run):
    run.count = 0
    run.agent(TEXT, serve, run, run.subscribe("jobs"))
    run.publish("jobs", {{"text": TEXT + "!"}}, correlation=TEXT)
    await run.quiet()
    run.verdict(TEXT, False, TEXT)
    run.check(TEXT, run.count < 2, TEXT)
""")
    result = cli("hunt", "own.toml", "--kinds", "duplicate", "--runs", 5, "--jobs", 1, "--html", "page.html")
    assert result.code == 1, result.err
    page = open_page("page.html", "#mode=tree")
    page.click(".coverage .failed")
    page.locator(".state.bad").first.click()
    for selector in (".hunt h2", ".failure h3", ".failure pre", ".coverage tbody", ".cases", "#view-heading"):
        expect(page.locator(selector)).to_contain_text(HTML_PAYLOAD)
    expect(page.locator("[aria-selected=true] .name")).to_have_text(
        f"{HTML_PAYLOAD} {HTML_PAYLOAD}: {HTML_PAYLOAD}! {HTML_PAYLOAD}"
    )
    page.fill("#find", "asked")
    page.locator("#details .step").last.click()
    page.get_by_role("button", name="Compare with baseline").click()
    expect(page.locator(".pair .right")).to_have_text(HTML_PAYLOAD * 2)
    assert page.locator("img").count() == 0
    assert page.evaluate("window.owned") is None


def test_http_body_is_not_parsed_as_html_and_has_no_credential(cli, report):
    server = HttpServer()
    Path("app.py").write_text(f"""
import json, urllib.request
body = json.dumps({{"note": {HTML_PAYLOAD!r}, "password": "dummy-password"}}).encode()
request = urllib.request.Request("{server.url}/login", body, {{"content-type": "application/json"}})
urllib.request.urlopen(request).read()
""")
    cli("run", "--live", "--record", "run.jsonl", "--", "python", "app.py")
    server.stop()
    page = report("run.jsonl", "#run=0&event=0")
    for text in (f"note: {HTML_PAYLOAD}", "password: [key]", "access_token: [key]"):
        expect(page.locator("#details")).to_contain_text(text)
    assert "dummy-" not in page.text_content("#details")
    assert page.locator("img").count() == 0


def test_each_service_has_lane_with_its_requests(cli, report):
    Path("api.py").write_text("""
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        __import__("time").sleep(1)
        self.send_error(404)
HTTPServer(("0.0.0.0", 80), Handler).serve_forever()
""")
    Path("client.py").write_text("""
import http.client, socket, time
time.sleep(1)
socket.create_connection(("cache", 6379))
connection = http.client.HTTPConnection("api")
connection.request("GET", "/stock")
connection.getresponse()
""")
    Path("own.toml").write_text("""
services.main.command = ["python", "client.py"]
services.api.command = ["python", "api.py"]
services.cache.builtin = "redis"
""")
    cli("own.toml", "--record", "run.jsonl")
    page = report("run.jsonl")
    assert sorted(page.locator(".lane-name title").all_text_contents()) == ["api", "cache", "main"]
    bar, lane = page.locator(".bar-label"), page.locator(".lane-name", has_text="api")
    expect(bar).to_have_text("GET /stock")
    assert bar.get_attribute("y") == lane.get_attribute("y")
    page.get_by_role("button", name="Tree").click()
    expect(page.locator("[aria-level='2'] .name")).to_have_text("api GET /stock status 404")


def test_growing_transcript_is_stored_once_and_shown_whole(cli, report):
    cassette = record_script(
        cli,
        "import hashlib",
        "transcript = 'Solve it. \\U0001f6b2\\n'",
        "for turn in range(120):",
        "    reply = await run.ask('clerk', transcript, str, lambda prompt: f'Action {turn}')",
        "    transcript += f'{reply}: {hashlib.shake_128(bytes(turn)).hexdigest(250)} \\U0001f6b2\\n'",
    )
    page = report(cassette)
    turns = [f"Action {turn}: {shake_128(bytes(turn)).hexdigest(250)} \U0001f6b2\n" for turn in range(119)]
    packed_sections = b64decode(page.text_content("#sections"))
    assert len(gzip.decompress(packed_sections)) < 1.5 * len("".join(turns))
    page.focus("#lanes")
    page.keyboard.press("End")
    for turn_count in (119, 118):
        prompt = page.locator("#details pre", has_text="Solve it.").text_content()
        assert prompt == "Solve it. \U0001f6b2\n" + "".join(turns[:turn_count])
        page.keyboard.press("p")


def test_v_reaches_same_turn_of_same_work_for_every_call(cli, report):
    cli(
        "tool_consumers",
        "--faults",
        "none",
        "--variant",
        "nobody",
        "--variant",
        "platform",
        "--record",
        "run.jsonl",
    )
    page = report("run.jsonl")
    page.fill("#find", "asked")
    pairs = page.evaluate("""() => {
        const press = (key) => document.getElementById("lanes").dispatchEvent(new KeyboardEvent("keydown", { key }));
        return [...document.querySelector("#details ol").querySelectorAll(".step")].map((step) => {
            step.click();
            press("v");
            const rows = [...document.querySelectorAll(".comparison tbody tr")].slice(0, 2);
            return rows.map((row) => [...row.cells].slice(1).map((cell) => cell.textContent));
        });
    }""")
    assert len(pairs) >= 33
    for (left_call, right_call), (left_subject, right_subject) in pairs:
        assert (left_call, left_subject) == (right_call, right_subject)


def test_element_count_is_bounded_for_long_run(cli, report):
    cassette = record_script(
        cli,
        "async def serve(inbox):",
        "    async for delivery in inbox: delivery.ack()",
        "run.agent('worker', serve, run.subscribe('jobs'))",
        "for number in range(17_000):",
        "    run.publish('jobs', number, correlation=f'job-{number}')",
        "await run.quiet()",
    )
    page = report(cassette)
    expect(page.locator("#details")).to_contain_text("51,002 events")
    page.fill("#find", "job-16999")
    expect(page.locator("#details")).to_contain_text("3 matching events")
    page.get_by_role("button", name="Tree").click()
    page.get_by_role("treeitem", name="Show more (16,900)").click()
    expect(page.get_by_role("treeitem")).to_have_count(202)
    assert page.locator("*").count() < 3_000


def test_empty_run_shows_notice(cli, report):
    expect(report(record_script(cli, "pass")).locator("#empty-run")).to_be_visible()


def test_sweep_cell_opens_worst_run(cli, report):
    Path("each.toml").write_text(
        'combine = [[], ["crash"], ["malformed", "misrouted", "crash", "duplicate", "orphaned"]]'
    )
    options = ["--matrix", "each.toml", "--predictions", "event_bus", "--jobs", 1]
    summary = cli("sweep", "event_bus", *options, "--out", "results", "--json").json
    page = report("results")
    cells = page.locator("#heat-map button")
    expect(cells).to_have_count(9)
    expect(cells.first).to_have_text("11 95% CI 7.61 to 11")
    expect(page.locator("#cost-chart .marker")).to_have_count(9)
    expect(page.locator("#predictions li")).to_have_count(len(summary["predictions"]))

    cells.first.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#worst-heading")).to_have_text("Worst run of nobody with crash")
    expect(page.locator("#column-heads")).to_contain_text("risks fixed: 10 of 11")
    [run] = cli(*page.inner_text("#worst-command").split()[3:], "--json").json["runs"]
    expect(page.locator("table.figures:visible").last).to_contain_text(run["digest"][:12])

    page.select_option("#measure", "model calls")
    expect(cells.first.locator("b")).to_have_text("11")
    expect(page.locator("#shade-meaning")).to_have_text("higher")


def test_estimated_cost_includes_tools_on_page_and_in_terminal(cli, report):
    arguments = ["plan_tree", "--variant", "multi_tool"]
    [run] = cli(*arguments, "--record", "run.jsonl", "--json").json["runs"]
    expected = f"${run['cost'] + run['metrics']['tool_cents'] / 100:.2f}"
    assert re.search(r"estimated cost +(\S+)", cli(*arguments).out)[1] == expected
    page = report("run.jsonl")
    expect(page.locator("tr", has_text="estimated cost").locator("td")).to_have_text(expected)
    expect(page.locator("#column-heads .totals")).to_contain_text(expected)


def test_chart_plots_total_cost_against_headline(cli, report):
    arguments = ["plan_tree", "--seeds", "1-2", "--jobs", 1, "--variant", "multi_tool", "--variant", "tree"]
    summary = cli("sweep", *arguments, "--out", "results", "--json").json
    page = report("results")
    ticks = page.locator('#cost-chart .tick[text-anchor="middle"]')
    left, right = (float(tick.get_attribute("x")) for tick in (ticks.first, ticks.last))
    for cell in summary["cells"]:
        means = {name: estimate["mean"] for name, estimate in cell["estimates"].items()}
        x = float(page.get_attribute(f'[data-cell="{cell["index"]}"]', "d")[1:].split()[0])
        dollars = (x - left) / (right - left) * float(ticks.last.text_content())
        assert dollars == pytest.approx(means["run.cost"] + means["tool_cents"] / 100, abs=0.005)


def test_tool_call_shows_edit_applied_later_in_its_loop(cli, report):
    cli("tool_consumers", "--variant", "platform", "--record", "run.jsonl")
    page = report("run.jsonl")
    page.focus("#lanes")
    edit_call_count = 0
    for _ in range(70):
        page.keyboard.press("ArrowRight")
        details = page.text_content("#details")
        if re.search("Reply.*calls the tool edit_file.*File diff", details, re.DOTALL):
            edit_call_count += 1
            assert "Applied after 1 more model call" in details
            assert page.locator("#details ins, #details del").count() > 0
        elif "answer: not_mine" in details and "File diff" in details:
            assert "No file edit is linked" in details
    assert edit_call_count >= 3


def test_simultaneous_marks_are_drawn_at_their_time(cli, report):
    problems = [f"run.problem('problem_{index}', '')" for index in range(3)]
    page = report(
        record_script(cli, "await asyncio.sleep(1)", *problems, "run.log('marker')", "await asyncio.sleep(1)")
    )
    points = re.findall(r"M(\S+) ([\d.]+)", page.get_attribute("#drawing path.problem", "d"))
    [note_x] = re.findall(r"M(\S+) ", page.get_attribute("#drawing path.note", "d"))
    assert [x for x, _ in points] == [note_x] * 3
    assert len({y for _, y in points}) == 3
