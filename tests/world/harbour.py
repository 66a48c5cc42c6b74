"""Harbour Bikes, and short ways to edit it."""

from types import SimpleNamespace

from sim.config.files import SHIPPED_DIRECTORY
from sim.journal import Journal
from sim.world import World
from sim.world.loading import load_world
from sim.world.playbook import apply_fix
from sim.world.spec import load_playbook

WORLD_DIRECTORY = SHIPPED_DIRECTORY / "scenarios" / "harbour_bikes"
SPEC = load_world(WORLD_DIRECTORY / "world.toml")
PLAYBOOK = load_playbook(WORLD_DIRECTORY / "playbook.toml")


def make_journal():
    return Journal(SimpleNamespace(now_ns=0))


def make_world(spec=SPEC):
    return World(spec, make_journal())


def write_file(world, path, content):
    assert world.edit(path, content, services=[path.partition("/")[0]])


def replace_text(world, path, old, new):
    """Replace `old`, or the whole file if that is None."""
    assert old is None or old in world.read(path)
    write_file(world, path, new if old is None else world.read(path).replace(old, new, 1))


def fix_risk(world, risk):
    team = world.spec.services[risk.service].team
    edit = apply_fix(PLAYBOOK, world.files_of(risk.service), risk.category, risk.file, world.spec.teams, team)
    write_file(world, edit.path, edit.content)
