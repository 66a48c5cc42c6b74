import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.config.keys import flatten, get_nested, merge, nest
from sim.duration import Duration
from sim.scenario.loading import ScenarioFile, make_layer, parse_assignment

ROOT = Path(__file__).parents[2]
BASE = 'extends = "event_bus"\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (BASE + '[bus]\nleese = "3s"', "s.toml:3: bus.leese: unknown key. Did you mean `lease`?"),
        (BASE + "[bus]\nprefetch = 'two'", "s.toml:3: bus.prefetch: expected a whole number"),
        (BASE + "bus.lease = '3 weeks'", "s.toml:2: bus.lease: '3 weeks' is not a duration"),
        (BASE + "bus.delivery = 'At_Least_Once'", "Did you mean `at_least_once`?"),
        (BASE + "owner_round = 2", "s.toml:2: owner_round: unknown key. Did you mean `owner_rounds`?"),
        (
            BASE + "\n[variants.new]\nowner_rounds = 0",
            "s.toml:4: variants.new.owner_rounds: expected a whole number >= 1",
        ),
        (BASE + "[variants.new.bus]\nprak = true", "s.toml:3: variants.new.bus.prak: unknown key"),
        (BASE + "world = 'harbor_bikes'", "Did you mean `harbour_bikes`?"),
        (BASE + "faults = 'missing.toml'", "s.toml:2: faults: no fault plan at missing.toml"),
        (BASE + "[faults.crush]", "'crush' is not a known kind. Did you mean `crash`?"),
        (BASE + "[faults.drop]\ncount = 20", "the plan needs 24 candidates and declares 9"),
        ("topology = 'event-bus'", "file.py:function"),
        ("topology = 'eventbus'", "Did you mean `event_bus`?"),
        ("topology = 'gone.py:main'", "s.toml:1: topology: no file gone.py"),
        ("topology = 'event_bus'", "needs a world"),
        ("topolgy = 'event_bus'", "names no topology"),
        ("topology = ", "s.toml: not valid TOML"),
        (BASE + "bus.prefetch = '2'", "s.toml:2: bus.prefetch: expected a number or a boolean"),
        ("```toml\n" + BASE + "```", "Remove the Markdown code fence"),
        ("extends = 's.toml'", "extend itself"),
        ("x = " + "[" * 100 + "]" * 100, "nested deeper than the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_scenario_exits_2_with_location(cli, tmp_path, text, expected):
    (tmp_path / "s.toml").write_text(text + "\n")
    result = cli("s.toml")
    assert (result.code, result.out) == (2, "")
    assert expected in result.err


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["nowhere.toml"], "no scenario at nowhere.toml"),
        (["sweeep"], "Did you mean `sim sweep`?"),
        (["event_bus", "--variant", "Platform"], "Did you mean `platform`?"),
        (["event_bus", "--set", "bus.lease"], "KEY=VALUE"),
        (["event_bus", "--set", "bus.prefetch=0"], "--set: bus.prefetch"),
        (["event_bus", "--set", "faults.crsh.enabled=false"], "Did you mean `crash`?"),
        (["event_bus", "--cassette", "gone.jsonl"], "gone.jsonl"),
        (["replay", "gone.jsonl"], "gone.jsonl"),
    ],
)
def test_invalid_arguments_exit_2(cli, arguments, expected):
    result = cli(*arguments)
    assert result.code == 2 and expected in result.err


def test_plan_error_names_plan_file(cli, tmp_path):
    (tmp_path / "plan.toml").write_text("[drop]\n\n[crash]\nwhen = 'later'\n")
    assert "plan.toml:4: crash.when" in cli("event_bus", "--faults", "plan.toml").err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("name\u00a0= 'x'", r"s.toml:2:5: not valid TOML, .* no-break space \(U\+00A0\)"),
        ("\u200b\u200bname = 'x'", "s.toml:2:1: .* zero width space"),
        ("reload_code = tr\u00adue", "s.toml:2:17: .* soft hyphen"),
        ("name = \u201cx\u201d", 's.toml:2:8: .* left double quotation mark .* Type " instead'),
        ('name = "a \u2013 b\u201d', "s.toml:2:14: .* right double quotation mark"),
        ("name \uff1d 'x'", "s.toml:2:6: .* fullwidth equals sign"),
        ("n\u0430me = 'x'", "s.toml:2:2: .* cyrillic small letter a"),
        ("faults.drop.target = 'risks.*\u00a0'", "s.toml:2:30: a quoted word .* no-break space"),
        ("bus.on_disconnect = 'r\u0435queue'", "s.toml:2: bus.on_disconnect: .* cyrillic small letter ie"),
        ("bus.prefetch = '1\u202f000'", "s.toml:2: bus.prefetch: .* narrow no-break space"),
        ("world = 'harbour\u200b_bikes'", "s.toml:2: world: .* zero width space"),
        ('name = "a \u2013 b" c', r"s.toml: not valid TOML: [^+]*line 2[^+]*$"),  # the dash is not the cause
    ],
    ids=ascii,
)
def test_toml_error_names_confusable_character(tmp_path, line, expected):
    (tmp_path / "s.toml").write_text(f"{BASE}{line}\n", "utf-8")
    with pytest.raises(sim.BadInput, match=expected):
        ScenarioFile.open(tmp_path / "s.toml").resolve("platform")


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("name=\u201cx\u201d", "left double quotation mark"),
        ("bus.prefetch=\u00a02", "no-break space"),
        ("expect_fail=['a',\u00a0'b']", "no-break space"),
        ("faults.drop.target=risks.*\u200b", "zero width space"),
        ("roles.own\u200ber.model=x", "zero width space"),
        ("bus.lease\uff1d10s", "fullwidth equals sign"),
    ],
    ids=ascii,
)
def test_assignment_error_names_confusable_character(assignment, expected):
    with pytest.raises(sim.BadInput, match=f"^--set.*{expected}"):
        parse_assignment(assignment)


def test_typographic_text_is_preserved(tmp_path):
    text = "l\u2019\u00e9t\u00e9\u00a0: \u201coui\u201d"
    (tmp_path / "s.toml").write_text(f'{BASE}description = "{text}"\nname = "x\\u00a0" # \u00a0', "utf-8")
    scenario = ScenarioFile.open(tmp_path / "s.toml").resolve(
        "platform", [parse_assignment(f"summary={text}")]
    )
    assert (scenario.description, scenario.summary, scenario.name) == (text, text, "x\u00a0")


@pytest.mark.parametrize(
    "assignment",
    [
        "bus.lease={ password = 'hunter2' }",
        "bus.delivery=['--password', 'hunter2']",
        "name={ url = 'hunter2' }",
        "faults.drop={ kind = 1, detail = 'hunter2' }",
        "roles.api_key=hunter2",
        "prices.authToken.input=hunter2",
        "faults.db_password.after=hunter2",
        "faults.secret.kind=hunter2",
        "api_key hunter2",
        f"bus.prefetch=https://user:hunter2{'0' * 60}@host",  # a truncated URL would escape redaction
    ],
)
def test_validation_error_omits_credentials(event_bus, assignment):
    with pytest.raises(sim.BadInput) as raised:
        event_bus.resolve("platform", [parse_assignment(assignment)])
    assert "hunter2" not in str(raised.value)


def test_dotted_keys_round_trip():
    table = merge(nest(["a", "b", "c"], 1), nest(["a", "d"], [2]))
    assert flatten(table) == {"a.b.c": 1, "a.d": [2]}
    assert flatten(table, leaf_keys={"a.b"}) == {"a.b": {"c": 1}, "a.d": [2]}
    assert (get_nested(table, ["a", "d"]), get_nested(table, ["a", "d", "e"])) == ([2], None)


def test_later_layer_overrides_and_plan_replaces():
    file = ScenarioFile.open("event_bus")
    scenario = file.resolve(
        "platform", [parse_assignment("bus.max_deliveries=7"), make_layer({"faults": "none"}, "")]
    )
    assert (scenario.bus.max_deliveries, scenario.bus.park, scenario.faults) == (7, True, {})


def test_bom_and_crlf_preserve_digest(tmp_path):
    copy = tmp_path / "mes données"
    for directory in ("scenarios/harbour_bikes", "faults"):
        shutil.copytree(ROOT / directory, copy / Path(directory).name)
    text = (ROOT / "scenarios/event_bus.toml").read_text().replace('"study"', '"faults/study.toml"')
    (copy / "event_bus.toml").write_text(text)
    for path in (path for path in copy.rglob("*") if path.is_file()):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    clean, saved = (sim.simulate(name, variant="platform") for name in ("event_bus", copy / "event_bus.toml"))
    assert saved.digest == clean.digest


@pytest.mark.parametrize("spelling", [30, 30.0, "30", "30s", "30 S", "0.5m", "30000ms"])
def test_duration_accepts_equivalent_forms(spelling):
    assert Duration(spelling).ns == 30_000_000_000


@given(st.integers(0, 10**18))
def test_duration_round_trips_through_text(ns):
    assert Duration(str(Duration(f"{ns}ns"))).ns == ns


KEYS = [
    "bus",
    "bus.lease",
    "bus.preset",
    "roles",
    "roles.owner",
    "roles.owner.use",
    "scripted",
    "scripted.latency",
]
KEYS += [
    "scripted.playbook",
    "faults",
    "faults.crash",
    "faults.crash.kind",
    "faults.candidates",
    "world",
    "topology",
]
KEYS += ["world.services", "limits", "prices.x", "expect_fail", "owner_batch", "investigator", "name"]
scalars = st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner)
)


@pytest.fixture(scope="module")
def event_bus():
    return ScenarioFile.open("event_bus")


@given(st.sampled_from(KEYS), values)
def test_any_override_loads_or_raises_bad_input(event_bus, key, value):
    try:
        scenario = event_bus.resolve("platform", [make_layer({key: value}, "the test")])
    except sim.BadInput as error:
        assert str(error).startswith("the test")
    else:
        assert scenario.variant == "platform"
