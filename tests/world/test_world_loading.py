import pickle
import shutil
from unicodedata import normalize

import pytest
from harbour import SPEC, WORLD_DIRECTORY

from sim import codec
from sim.errors import BadInput
from sim.world.loading import load_world
from sim.world.spec import WorldSpec


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(WORLD_DIRECTORY, tmp_path / "my wörld")


def replace_in_file(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), "utf-8")


def test_spec_round_trips_through_json_and_pickle():
    assert codec.decode(codec.encode(SPEC), WorldSpec) == pickle.loads(pickle.dumps(SPEC)) == SPEC


def test_load_world_ignores_crlf_and_bom(directory):
    for path in directory.rglob("*.*"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert codec.encode(load_world(directory / "world.toml")) == codec.encode(SPEC)


def test_load_world_excludes_temporary_and_hidden_files(directory):
    names = ".DS_Store .env .git/HEAD __pycache__/a.pyc mailer.py~ .mailer.py.swp #a# a.BAK a.orig Thumbs.db"
    for name in names.split():
        (directory / "notifications" / name).parent.mkdir(exist_ok=True)
        (directory / "notifications" / name).write_bytes(b"\xff\0")
    assert load_world(directory / "world.toml") == SPEC


@pytest.mark.parametrize(
    "name", ["prod.env", "tls.KEY", "server.pem", "id_rsa", "secrets.yaml", "credentials"]
)
def test_load_world_excludes_credential_files(directory, name):
    (directory / "notifications" / name).write_text("made-up-credential")
    (directory / "notifications" / "secrets.py").write_text("import os")
    files = load_world(directory / "world.toml").files
    assert files.keys() - SPEC.files.keys() == {"notifications/secrets.py"}


def test_load_world_includes_referenced_hidden_file(directory):
    (directory / "admin-console/.deploy").mkdir()
    (directory / "admin-console/network.yaml").rename(directory / "admin-console/.deploy/network.yaml")
    replace_in_file(directory / "world.toml", "admin-console/network", "admin-console/.deploy/network")
    assert "admin-console/.deploy/network.yaml" in load_world(directory / "world.toml").files


def test_load_world_normalizes_file_names(directory):
    (directory / "notifications" / normalize("NFD", "reçu.txt")).write_text("merci")
    assert load_world(directory / "world.toml").files["notifications/reçu.txt"] == "merci"


TOML = "world.toml"
INVALID_EDITS = [
    (TOML, 'team = "money"', 'team = "mony"', r"toml:9: services.payments-gateway.team: .*mean `money`"),
    (TOML, '"growth", ', '"growth", "growth", ', "toml:4: teams: a team is listed twice"),
    (TOML, "admin-console =", "Admin-Console =", "no directory `Admin-Console`.*mean `admin-console`"),
    (TOML, "admin-console =", '"../admin-console" =', "no directory `../admin-console`"),
    (TOML, "config.yaml", "config.yml", r"toml:18: risks\[1\].file: .*mean `bookings-api/config.yaml`"),
    (TOML, '"bookings-api/config', '"config', "not inside a service's directory"),
    (TOML, '"bookings-api/config', '"bookings-api/../../config', "not inside a service's directory"),
    (TOML, '"bookings-api/config', '"/bookings-api/config', "not inside a service's directory"),
    (TOML, '"no-rate-limit"', '"no-timeout"', "two risks are called `bookings-api/no-timeout`"),
    (TOML, 'kind = "number"', 'kind = "Number"', r"risks\[2\].rules\[1\].kind: .*mean `number`"),
    (TOML, 'kind = "pinned"', 'kind = "pined"', "Did you mean `pinned`"),
    (TOML, 'min = "12s"', 'mn = "12s"', "unknown key. Did you mean `min`"),
    (TOML, 'min = "12s"', 'min = "12 bikes"', "not a duration"),
    (TOML, 'min = "12s"', 'min = "30s"', "`min` is above `max`"),
    (TOML, 'key = "replicas", ', "", "`key` is missing"),
    (TOML, 'key = "replicas"', 'key = "replicas", call = "f"', "`call` is for Python"),
    (TOML, "harbour_http.post", "post", "never calls `post`"),
    (TOML, 'kind = "team", key = "owner"', 'kind = "pinned"', "a `pinned` rule reads requirements, JSON"),
    (TOML, 'kind = "team", key = "owner"', 'kind = "lines", has = "("', "`has` is not a regular expression"),
    (TOML, 'key = "provider.api_key"', 'key = "provider.key"', "no secret at `provider.key`"),
    (TOML, '"10.20.0.0/16"', '"the VPN"', "`keep_network` is not a network"),
    (TOML, '"http_timeout"', '"http_timout"', "no default `http_timout`. Did you mean `http_timeout`"),
    (TOML, 'shared = "http_timeout", fallback', "key", r"needs\[1\]: the rule has no `shared`"),
    (TOML, "version = 1", "version = 2", "toml:2: version"),
    ("fleet-telemetry/deployment.yaml", "replicas: 1", "replicas: 3", r"risks\[10\]: .*fixed from the start"),
    ("pricing-engine/config.json", "250ms", "2s", r"needs\[1\]: broken from the start: .*2s"),
    ("admin-console/network.yaml", "host:", "host: [", "network.yaml is not valid YAML"),
    ("notifications/mailer.py", "import ", "type A = int\nimport ", "reads the syntax of 3.11"),
    ("platform.yaml", "defaults:", "default:", "no table of `defaults`"),
]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"), INVALID_EDITS, ids=[row[2] for row in INVALID_EDITS]
)
def test_load_world_locates_error(directory, file, old, new, message):
    replace_in_file(directory / file, old, new)
    with pytest.raises(BadInput, match=message):
        load_world(directory / TOML)


def test_load_world_reports_missing_shared_file(directory):
    (directory / "platform.yaml").unlink()
    with pytest.raises(BadInput, match=r"`shared` needs a platform\.yaml"):
        load_world(directory / TOML)


def test_load_world_reports_binary_file(directory):
    (directory / "notifications/logo.png").write_bytes(b"\x89PNG")
    with pytest.raises(BadInput, match=r"logo\.png: not UTF-8"):
        load_world(directory / TOML)


@pytest.mark.parametrize("target", ["../../private.txt", "../..", "."])
def test_load_world_rejects_external_or_directory_symlink(directory, target):
    (directory.parent / "private.txt").write_text("private")
    (directory / "notifications/link").symlink_to(target)
    with pytest.raises(BadInput, match="link: a link"):
        load_world(directory / TOML)
