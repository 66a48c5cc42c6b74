from contextvars import copy_context

import pytest
from harbour import SPEC, fix_risk, make_journal, make_world, write_file

from sim.journal.context import Actor, current_actor
from sim.journal.events import FileEdited
from sim.world import World

CONFIG = "bookings-api/config.yaml"


def test_initial_world_has_eleven_risks_and_no_broken_need():
    world = make_world()
    assert (len(world.open_risks()), len(SPEC.needs), world.broken_needs()) == (11, 2, {})


def test_edit_is_journalled_and_readable():
    world = World(SPEC, journal := make_journal())
    assert world.edit(CONFIG, "a: 1", services=["bookings-api"])
    assert journal.events == [FileEdited(CONFIG, "a: 1")]
    assert world.read(CONFIG) == world.files_of("bookings-api")[CONFIG] == "a: 1"


def test_edit_does_not_affect_other_worlds():
    write_file(make_world(), CONFIG, "a: 1")
    make_world().files_of("bookings-api").clear()
    assert make_world().read(CONFIG) == SPEC.files[CONFIG] != "a: 1"


@pytest.mark.parametrize("service", ["nowhere", "", "platform.yaml", "bookings"])
def test_unknown_service_has_no_files(service):
    assert make_world().files_of(service) == {}


@pytest.mark.parametrize(
    "path",
    [
        "notifications/mailer.py",
        "platform.yaml",
        "bookings-api",
        "bookings-api/",
        "bookings-api-2/config.yaml",
        "Bookings-API/config.yaml",
        "bookings-api/../notifications/mailer.py",
        "bookings-api/./config.yaml",
        "bookings-api//config.yaml",
        "bookings-api/a\\..\\b",
        "bookings-api/a\n\x1b[2J",
        "bookings-api/\ud800",
        "bookings-api/" + "a" * 300,
        "/bookings-api/config.yaml",
        "ghost/config.yaml",
        "config.yaml",
        "",
    ],
    ids=ascii,
)
def test_edit_rejects_unauthorized_or_invalid_path(path):
    world = World(SPEC, journal := make_journal())
    assert not world.edit(path, "a: 1", services=["bookings-api", "ghost"])
    [problem] = journal.events
    assert problem.kind == "edit_refused" and problem.detail.isprintable()
    assert all(world.read(path) == text for path, text in SPEC.files.items())


def test_shared_file_permission_grants_no_other_path():
    world = make_world()
    paths = ["platform.yaml", "platform.yaml/x", CONFIG]
    assert [world.edit(path, "", services=["platform.yaml"]) for path in paths] == [True, False, False]


def test_edit_by_crashed_agent_has_no_effect():
    world = World(SPEC, journal := make_journal())
    actor = Actor("rentals")
    actor.kill()

    def edit_as_actor():
        current_actor.set(actor)
        own, foreign = (world.edit(CONFIG, "", services=services) for services in (["bookings-api"], []))
        return [own, foreign, world.set_default("rate_limit", 5)]

    assert copy_context().run(edit_as_actor) == [False] * 3
    assert journal.events == [] and world.read(CONFIG) == SPEC.files[CONFIG]


def test_edit_can_reopen_risk():
    world, risk = make_world(), SPEC.risks[0]
    fix_risk(world, risk)
    assert world.why_open(risk.id) is None
    write_file(world, risk.file, SPEC.files[risk.file])
    assert risk.id in world.open_risks()
