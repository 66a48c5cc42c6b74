import pytest
import yaml
from harbour import SPEC, fix_risk, make_world, write_file
from hypothesis import given
from hypothesis import strategies as st

from sim.world.checker.formats import parse_file

YAML, JSON = "bookings-api/config.yaml", "pricing-engine/package.json"
PYTHON, REQUIREMENTS = "notifications/mailer.py", "notifications/requirements.txt"


def make_alias_chain(body):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {body.replace('@', f'*a{n}')}\n" for n in range(60)
    )


PATHOLOGICAL_FILES = {
    "alias bomb": (YAML, make_alias_chain("[@, @, @, @]"), "repeats too much"),
    "merge bomb": (YAML, make_alias_chain("{<<: [@, @, @, @]}"), "repeats too much"),
    "one long text, aliased": (YAML, f"a: &a {'x' * 100_000}\nb: [{'*a,' * 30_000}]", "repeats too much"),
    "depth through aliases": (YAML, make_alias_chain("[" * 20 + "@" + "]" * 20), "not valid YAML"),
    "alias to itself": (YAML, "a: &a [*a]", "not valid YAML"),
    "deep flow": (YAML, "[" * 200_000, "not valid YAML"),
    "deep block": (YAML, "- " * 100_000, "not valid YAML"),
    "list for a key": (YAML, "? [a]\n: b", "key that is not text"),
    "base 60": (YAML, "a: " + "1:" * 100_000 + "1", "lost `server`"),
    "impossible date": (YAML, "a: 2027-13-45", "lost `server`"),
    "control character": (YAML, "a: \x1b[2J", "not valid YAML"),
    "NUL": (YAML, "a: \0", "NUL byte"),
    "huge": (YAML, "#" * 5_000_000, "longer than the limit"),
    "deep JSON": (JSON, "[" * 200_000, "not valid JSON"),
    "unended JSON text": (JSON, '"' + '\\"' * 100_000, "not valid JSON"),
    "endless digits": (JSON, "9" * 200_000, "not valid JSON"),
    "half a character": (JSON, '{"\\ud800": 1, "\\ud800": 2}', "key `?` twice"),
    "deep brackets": (PYTHON, "x = " + "(" * 100_000, "not valid Python"),
    "error deep in brackets": (PYTHON, "{" * 60 + ":", "not valid Python"),
    "long sum": (PYTHON, "x = " + "1+" * 100_000 + "1", "not valid Python"),
    "many signs": (PYTHON, "x = " + "-" * 200_000 + "1", "not valid Python"),
    "many lambdas": (PYTHON, "x = " + "lambda: " * 20_000 + "1", "not valid Python"),
    "many fields": (PYTHON, 'f"' + "{a}" * 80_000 + '"', "not valid Python"),
    "escaped quotes": (PYTHON, "\\'" * 100_000, "not valid Python"),
    "NUL in Python": (PYTHON, "x = 1\0", "NUL byte"),
    "deep marker": (REQUIREMENTS, "a; " + "(" * 900, "not valid requirements"),
    "endless version": (REQUIREMENTS, "a==" + "1." * 100_000, "not valid requirements"),
}


@pytest.mark.parametrize("name", PATHOLOGICAL_FILES)
def test_checker_rejects_pathological_file(name):
    path, content, reason = PATHOLOGICAL_FILES[name]
    world = make_world()
    write_file(world, path, content)
    assert reason in world.why_open(next(risk.id for risk in SPEC.risks if risk.file == path))


def test_checker_never_executes_python(tmp_path):
    world = make_world()
    write_file(world, PYTHON, f"open({str(tmp_path / 'ran')!r}, 'w')\n" + world.read(PYTHON))
    assert "not set" in world.why_open("notifications/no-timeout")
    assert not (tmp_path / "ran").exists()


PIECES = [*"[]{}()'\"\\:,-#&*!|>=\n\t é\u2028", "null", "<<", "---", "1e999", "f'", "&a", "*a", "  ", "0"]


@given(st.sampled_from(sorted(SPEC.files)), st.data())
def test_random_corruption_gives_short_printable_reason(path, data):
    world = make_world()
    if data.draw(st.booleans()):
        for risk in SPEC.risks:
            fix_risk(world, risk)
    text = world.read(path)
    start = data.draw(st.integers(0, len(text)))
    junk = "".join(data.draw(st.lists(st.sampled_from(PIECES), max_size=6)))
    write_file(world, path, text[:start] + junk + text[start + data.draw(st.integers(0, 20)) :])
    for reason in [*world.open_risks().values(), *world.broken_needs().values()]:
        assert reason.isascii() and reason.isprintable() and len(reason) < 200


words = st.text("abcxyz -_:#'é", max_size=8)
plain_data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**9), 10**9)
    | st.sampled_from([0.5, -2.25, "10", "no"])
    | words,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)


@given(plain_data, st.booleans())
def test_yaml_parser_reads_pyyaml_output(data, flow):
    assert parse_file("a.yaml", yaml.safe_dump([data, data], default_flow_style=flow)) == [data, data]
