import pytest
from harbour import PLAYBOOK, SPEC, fix_risk, make_world
from msgspec.structs import replace

from sim import codec
from sim.errors import BadInput
from sim.world.generate import generate_world, write_world
from sim.world.loading import load_world
from sim.world.playbook import apply_fix


def test_smallest_world_is_harbour_bikes():
    assert replace(generate_world(8), name=SPEC.name) == SPEC


def test_generate_world_depends_only_on_seed():
    assert generate_world(40, 1) == generate_world(40, 1) != generate_world(40, 2)


def test_larger_world_contains_smaller():
    assert generate_world(30).files.items() < generate_world(60).files.items()


@pytest.mark.parametrize(("services", "seed"), [(9, 0), (33, 1), (200, 2)])
def test_playbook_fixes_exactly_the_generated_risks(services, seed):
    spec = generate_world(services, seed)
    world = make_world(spec)
    assert len(spec.services) == services and len(world.open_risks()) == len(spec.risks)
    for risk in spec.risks:
        fix_risk(world, risk)
    assert world.open_risks() == world.broken_needs() == {}
    assert not any(apply_fix(PLAYBOOK, world.files_of(name), None, None, [], "") for name in spec.services)


def test_write_world_round_trips(tmp_path):
    spec = replace(generate_world(50, 3), name='Vélos "du port"\n\x7f🚲')
    assert codec.encode(load_world(write_world(spec, tmp_path / "new" / "big"))) == codec.encode(spec)


def test_write_world_rejects_nonempty_directory(tmp_path):
    (tmp_path / "world.toml").write_text("mine")
    with pytest.raises(BadInput, match="not empty"):
        write_world(SPEC, tmp_path)
    assert (tmp_path / "world.toml").read_text() == "mine"


def test_write_world_rejects_path_traversal(tmp_path):
    with pytest.raises(BadInput, match="not a plain relative path"):
        write_world(replace(SPEC, files={"../escaped": ""}), tmp_path / "new")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("services", [-1, 7, 10**9])
def test_generate_world_rejects_size_out_of_range(services):
    with pytest.raises(BadInput, match="8 to 50,000 services"):
        generate_world(services)
