"""Each feature of the page, with the keyboard alone, at desktop and phone widths, in Chromium and Firefox."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from browser_windows import ChromiumWindow, open_firefox
from http_server import HttpServer

WIDTHS = {"desktop": 1400, "phone": 360}
MCP_SERVER = Path(__file__).parents[1] / "tools" / "mcp_server.py"
PROGRAM = """
import asyncio, sys, urllib.request

def post_order():
    request = urllib.request.Request(sys.argv[1], b'{"item": "bike"}', {"content-type": "application/json"})
    for _ in range(3):
        try:
            return urllib.request.urlopen(request, timeout=5).read()
        except OSError:
            pass
    sys.exit(1)

async def charge():
    from mcp import Client, StdioServerParameters
    async with Client(StdioServerParameters(command=sys.executable, args=[sys.argv[2], "log", "stdio"])) as client:
        await client.call_tool("charge", {"amount": 5})

post_order()
if sys.argv[2:]:
    asyncio.run(charge())
"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Return the directory of the pages. NAME.txt has the terminal output of the command that recorded NAME."""
    directory = tmp_path_factory.mktemp("pages")

    def run_sim(name, *arguments):
        command = [sys.executable, "-m", "sim", *map(str, arguments)]
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)
        assert process.returncode in (0, 1), process.stderr
        (directory / f"{name}.txt").write_text(process.stdout)

    def write_page(name, source):
        run_sim("report", "report", source, "--reruns", 0, "--out", f"{name}.html")

    for name, arguments in {
        "tools": ["tool_consumers"],
        "plan": ["plan_tree", "--variant", "tree", "--variant", "multi_tool"],
        "hierarchy": ["hierarchy", "--variant", "by_technology", "--variant", "registry"],
    }.items():
        run_sim(name, *arguments, "--record", f"{name}.jsonl")
        write_page(name, f"{name}.jsonl")

    # The worst cell is far down, in the last column.
    axis = f"scripted.invalid_rate = {[index / 1e6 for index in range(8)]}"
    (directory / "matrix.toml").write_text(f'combine = [[], ["duplicate"], ["crash"]]\n[axes]\n{axis}')
    variants = ["--variant", "platform", "--variant", "steward", "--variant", "nobody"]
    run_sim(
        "sweep",
        "sweep",
        "event_bus",
        *variants,
        "--seeds",
        1,
        "--matrix",
        "matrix.toml",
        "--jobs",
        1,
        "--out",
        "sweep",
    )
    write_page("sweep", "sweep")

    server = HttpServer()
    (directory / "app.py").write_text(PROGRAM)
    program = ["--", "python", "app.py", f"{server.url}/orders"]
    run_sim("http", "run", "--live", "--record", "http.jsonl", *program)
    run_sim("mcp", "run", "--live", "--record", "mcp.jsonl", *program, os.path.relpath(MCP_SERVER, directory))
    server.stop()
    write_page("mcp", "mcp.jsonl")
    run_sim(
        "hunt", "hunt", "--cassette", "http.jsonl", "--runs", 9, "--jobs", 1, "--html", "hunt.html", *program
    )
    return directory


@pytest.fixture(
    scope="module", params=[f"{name}-{size}" for name in ("chromium", "firefox") for size in WIDTHS]
)
def shared_window(request, tmp_path_factory):
    name, size = request.param.split("-")
    if name == "chromium":
        yield ChromiumWindow(request.getfixturevalue("browser"), WIDTHS[size])
    elif executable := shutil.which("firefox-esr") or shutil.which("firefox"):
        with open_firefox(executable, tmp_path_factory.mktemp("profile"), WIDTHS[size]) as window:
            yield window
    else:
        pytest.skip("needs `firefox-esr` or `firefox` on the PATH")


@pytest.fixture
def window(pages, shared_window):
    """A script error, or content wider than the window, fails the test."""
    shared_window.errors.clear()
    yield shared_window
    assert not shared_window.has_overflow()
    assert shared_window.errors == []


def select_by_search(window, query):
    """Select the first event that matches `query`. The focus is then on the details."""
    window.tab_to("#find")
    window.press(*query)
    window.tab_to(".step")
    window.press("Enter")


def activate(window, selector, text="", key="Tab"):
    window.tab_to(selector, text, key)
    window.press("Enter")


def test_tree_shows_plan_with_states_and_terminal_costs(window, pages):
    window.open(pages / "plan.html")
    terminal = (pages / "plan.txt").read_text()
    assert window.get_text(".totals").endswith(re.search(r"estimated cost +(\S+)", terminal)[1])
    activate(window, "#modes button", "Tree")
    window.tab_to("[role=treeitem]")
    assert window.get_text("[role=treeitem] .cost") == re.search(r"model cost +(\S+)", terminal)[1]

    path = []
    for _ in range(3):
        window.press("ArrowRight")
        path.append(window.get_texts(":focus b, :focus .state"))
    assert path == [["manager", "got a wrong answer"], ["coordinator", "done"], ["prospector", "done"]]
    window.press("Enter")
    assert "1 model call" in window.get_text("#details")
    assert window.is_on_screen("#details h3") and window.is_on_screen("[role=treeitem]:focus")
    window.reload()
    assert window.get_texts("[aria-selected=true] b") == ["prospector"]

    window.tab_to("[aria-selected=true]")
    row_count = len(window.get_texts("[role=treeitem]"))
    window.press("ArrowLeft", "ArrowLeft")
    assert len(window.get_texts("[role=treeitem]")) == row_count - 1


def test_tree_shows_hierarchy_from_its_top(window, pages):
    window.open(pages / "hierarchy.html", "#mode=tree&show=0")
    levels = [window.get_texts(f"[aria-level='{level}'] b") for level in (1, 2, 3)]
    assert levels[:2] == [["lead/platform"], ["lead/python", "lead/jvm-go", "lead/node-ruby-rust"]]
    assert [name.partition("/")[0] for name in levels[2]] == ["worker"] * 8


def test_v_compares_call_with_matching_call_in_next_variant(window, pages):
    window.open(pages / "hierarchy.html")
    select_by_search(window, "as platform_lead")
    window.press("v")
    assert re.fullmatch("registry, .* lead/platform asked .*", window.get_text("#announcement"))
    assert window.get_texts(".comparison thead th") == ["by_technology", "registry"]
    assert "pricing-engine" in "".join(window.get_texts(".diff ins"))  # a need that only the registry has
    assert window.is_on_screen(".comparison thead") and not window.has_overflow()
    window.reload()
    assert window.get_texts(".comparison thead th") == ["by_technology", "registry"]


def test_tool_names_are_searchable_and_turns_are_linked(window, pages):
    window.open(pages / "tools.html", "#show=2")
    select_by_search(window, "called edit_file")
    assert "Applied after 1 more model call" in window.get_text("#details")
    assert window.get_texts("#details ins, #details del")
    activate(window, ".action", "Previous turn")
    assert window.get_text("#announcement").endswith("which called read_file")
    activate(window, ".action", "Next turn")
    window.press("n")
    assert "answer: fixed" in window.get_text("#details")
    assert "Next turn →" not in window.get_texts(".action")
    window.press("p", "Escape", "+", "+", "+")
    window.wait_for_text("#drawing .highlighted .bar-label", "edit_file")


def test_simultaneous_faults_are_drawn_at_their_time(window, pages):
    window.open(pages / "tools.html")
    window.tab_to("#lanes")
    centers = []
    for _ in range(3):
        window.press("f")
        assert ", 0.000 s: " in window.get_text("#announcement")
        box = "document.querySelector('.ring').getBBox()"
        window.evaluate("new Promise(requestAnimationFrame)")
        centers.append(window.evaluate(f"[Math.round({box}.x + {box}.width / 2), {box}.y]"))
    zero_x = window.evaluate("Number(document.querySelector('#axis .tick').getAttribute('x'))")
    assert [x for x, _ in centers] == [zero_x] * 3
    assert len({y for _, y in centers}) == 3


def test_back_forward_and_edited_fragment_restore_selection(window, pages):
    window.open(pages / "tools.html")
    window.tab_to("#lanes")
    window.press("f", "f")
    fault = window.get_text("#announcement")
    activate(window, ".finding", "bookings-api/no-rate-limit")
    assert window.is_on_screen("#details h3") and window.is_on_screen(".finding[aria-current]")
    finding_fragment = window.evaluate("location.hash")

    window.evaluate("history.back()")
    window.wait_for_text("#announcement", fault)
    window.evaluate("history.back()")  # consecutive steps share an entry
    window.wait_for_text("#details", "Choose a message")
    window.evaluate("history.forward()")
    window.wait_for_text("#announcement", fault)
    window.evaluate("location.hash = 'run=2&event=0'")
    window.wait_for_text("#announcement", "platform, 0.000 s")
    window.evaluate("location.hash = 'run=2&event=99999&finding=x&show=7&compare=1.x'")
    window.wait_for_text("#details", "Choose a message")

    window.open(pages / "tools.html", finding_fragment)
    assert window.get_text("#details h3").startswith("bookings-api/no-rate-limit stayed open")
    assert window.is_on_screen("#details h3")


def test_toggling_variant_keeps_selection(window, pages):
    window.open(pages / "tools.html")
    window.tab_to("#lanes")
    window.press("f")
    details, columns = window.get_text("#details"), window.get_texts("#column-heads h3")
    assert window.is_on_screen("#details h3")
    activate(window, "#variants button", "steward", "Shift+Tab")
    assert window.get_texts("#column-heads h3") != columns
    assert window.get_text("#details") == details


def test_sweep_opens_on_worst_cell_and_reload_keeps_measure(window, pages):
    window.open(pages / "sweep.html")
    assert window.get_text("#worst-heading").startswith("Worst run of nobody with crash")
    assert window.is_on_screen("#heat-map [aria-current]") and not window.is_on_screen("#heat-map button")
    assert re.fullmatch(r"10 95% CI [\d.]+ to [\d.]+", window.get_text("#heat-map [aria-current]"))
    window.tab_to("#measure")
    window.press("ArrowDown")
    measure, cells = window.get_text("#measure :checked"), window.get_texts("#heat-map button")
    assert not measure.startswith("risks fixed")

    window.tab_to("#heat-map button")
    window.press("ArrowLeft", "Enter")
    window.wait_for_text("#worst-heading", "steward with crash")
    window.reload()
    assert (window.get_text("#measure :checked"), window.get_texts("#heat-map button")) == (measure, cells)
    assert "steward with crash" in window.get_text("#worst-heading")
    window.evaluate("history.back()")
    window.wait_for_text("#worst-heading", "nobody with crash")


@pytest.mark.parametrize("name", ["sweep", "hunt"])
def test_copy_button_copies_command(window, pages, name):
    window.open(pages / f"{name}.html")
    activate(window, ".command button")
    window.wait_for_text(".command button", "Copied")
    window.tab_to("#find")
    window.press("Control+v")
    command = window.get_text(".command code")
    assert shlex.split(command)[:3] == ["python", "-m", "sim"]
    window.wait_until(f"document.getElementById('find').value === {json.dumps(command)}")


def test_hosts_have_lanes_and_exchanges_have_bodies(window, pages):
    window.open(pages / "mcp.html")
    window.wait_for_text("#drawing", "main")
    lanes = window.get_texts(".lane-name title")
    assert re.fullmatch(
        r"main,127.0.0.1:\d+ \(external\),python\S* mcp_server.py \(external\)", ",".join(lanes)
    )
    window.tab_to("#lanes")
    window.press("Home")
    request, response = window.get_texts("#details .panes > div")[:2]
    assert re.search("POST http://127.0.0.1.*/orders.*item: bike", request)
    assert re.search("status200.*Content-Length: 1.*body2", response, re.DOTALL)
    window.press("ArrowDown", "ArrowRight")
    request, response = window.get_texts("#details .panes > div")[:2]
    assert "tools/call" in request and "amount: 5" in request
    assert "charged 5" in response


def test_hunt_page_shows_grid_and_failure_beside_baseline(window, pages):
    window.open(pages / "hunt.html")
    terminal = " ".join((pages / "hunt.txt").read_text().split())
    for text in window.get_texts(".hunt h2, .notes, .failure h3, .failure pre, .command code"):
        assert " ".join(text.split()) in terminal
    assert re.fullmatch(r"0.000 s main sent POST \S+/orders", *window.get_texts(".coverage tbody th"))

    window.tab_to(".coverage button")
    window.tab_to("td:last-child button", key="ArrowRight")
    window.tab_to("[aria-label='reply_lost failed']", key="ArrowLeft")
    window.press("Enter")
    assert "failed no_duplicate_write" in window.get_texts(".cases .tag")
    activate(window, ".cases .action", "Shrunk failure")
    window.wait_for_text("#announcement", "reply_lost fault")
    assert window.is_on_screen("#details h3")
    assert window.get_texts("[data-view]:not([hidden]) .finding b") == ["check no_duplicate_write"]
    window.tab_to("#lanes")
    window.press("v")
    assert window.get_texts(".comparison thead th") == ["failure", "baseline"]
    assert window.get_text(".comparison").count("ConnectionResetError") == 1
