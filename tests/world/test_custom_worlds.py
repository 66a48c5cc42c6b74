"""Rules on the formats and shapes that Harbour Bikes does not use."""

import pytest
from harbour import make_world, write_file

from sim.world.loading import load_world

SECRET = ("app.py", 'KEY = "made-up-key"\n', 'kind = "from_environment", key = "KEY"')
DOCKER = ("Dockerfile", "FROM python\n", "kind = 'lines', has = '^USER ', lacks = '^USER root$'")
TOML = ("app.toml", "[db]\nhost = 'h'\n", 'kind = "duration", key = "db.wait_ms", unit = "ms", max = "1s"')
DEBUG = ("settings.py", "DEBUG = True\n", 'kind = "one_of", key = "DEBUG", values = [false]')
DOTTED = ("a.json", '{"a.b": {"c": 1}}', 'kind = "number", key = "a.b.c", min = 2')
LISTS = ("a.yaml", "n: 1\nenv: [{name: A}, {port: 1}]", 'kind = "number", key = "n", min = 2')
MANIFESTS = ("k.yml", "port: !Ref P\n---\nreplicas: 1\n", 'kind = "number", key = "1.replicas", min = 2')


@pytest.mark.parametrize(
    ("setup", "edited", "expected"),
    [
        (SECRET, 'import os\nKEY = os.environ["KEY"]', None),
        (SECRET, 'from os import getenv\nKEY: str = getenv("KEY", "")', None),
        (SECRET, 'KEY = os.environ["KEY"]', "uses `os`"),
        (SECRET, 'import os\nKEY = os.getenv("KEY", "made-up-key")', "still in"),
        (SECRET, 'import os\nKEY = os.getenv("KEY", default="made-" "up-key")', "environment alone"),
        (SECRET, 'import os\nKEY = os.getenv("KEY")\nKEY = "other"', "environment alone"),
        (SECRET, "", "environment alone"),
        (DOCKER, "FROM python\nUSER app", None),
        (DOCKER, "FROM python\n# USER app", "no line"),
        (DOCKER, "FROM python\r\nUSER root  # for now\r\n", "a line"),
        (DOCKER, "\n", "lost its content"),
        (TOML, "[db]\nhost = 'h'\nwait_ms = 500", None),
        (TOML, "[db]\nhost = 'h'\nwait_ms = 5000", "is 5s, over the maximum of 1s"),
        (TOML, "[db]\nwait_ms = 500", "lost `db.host`"),
        (TOML, "a = " + "[" * 100 + "]" * 100, "not valid TOML"),
        (TOML, "a = " + "[" * 100_000, "not valid TOML"),
        (TOML, "a." * 100_000 + "a = 1", "not valid TOML"),
        (DEBUG, "DEBUG = False", None),
        (DEBUG, "DEBUG = 'False'", "is not false"),
        (DEBUG, "DEBUG = True\ndef f():\n    DEBUG = False", "is not false"),
        (DOTTED, '{"a.b": {"c": 2}}', None),
        (MANIFESTS, "port: !Ref P\n---\nreplicas: 2\n", None),
        (LISTS, "n: 2\nenv: [{from: vault}, {name: A}, {port: 1}]", None),
        (LISTS, "n: 2\nenv: [{name: A}]", "lost `env.1`"),
        (LISTS, "n: 2\nenv: [{name: A}, {}]", "lost `env.1.port`"),
        (MANIFESTS, "name: x\n---\nreplicas: 2\n", "lost `0.port`"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_rule_checks_custom_file(tmp_path, setup, edited, expected):
    name, text, rule = setup
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / name).write_text(text)
    (tmp_path / "world.toml").write_text(
        'name = "Shop"\nteams = ["web"]\nservices.shop.team = "web"\n'
        f'[[risks]]\ncategory = "c"\nfile = "shop/{name}"\nplace = ""\nrules = [{{ {rule} }}]\n'
    )
    world = make_world(load_world(tmp_path / "world.toml"))
    write_file(world, f"shop/{name}", edited)
    reason = world.why_open("shop/c")
    assert reason is None if expected is None else expected in (reason or "")
