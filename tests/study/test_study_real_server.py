"""The services of the event bus study as real processes, on a real `nats-server` and a loopback model."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from provider import Provider
from real_servers import start_real_server

import sim

SCENARIOS = Path(__file__).parents[2] / "scenarios"
DIRECTORY = SCENARIOS / "event_bus_services"
TEAMS = ("rentals", "money", "growth", "identity", "fleet", "ops-tools")


def find_open_risks(repository):
    """Return the risks that the world's rules find in the files of `repository`."""
    open_risks = []

    async def judge_files(run):
        for service in run.world.spec.services:
            for path in run.world.files_of(service):
                run.world.edit(path, (repository / path).read_text(), services=[service])
        open_risks.extend(run.world.open_risks())

    sim.simulate(judge_files, overrides={"world": "harbour_bikes"})
    return open_risks


def load_playbook():
    playbooks = []

    async def ask_once(run):
        await run.ask("any", "", str, lambda prompt: playbooks.append(prompt.playbook))

    overrides = {"scripted.playbook": "harbour_bikes", "roles.any.prompt": "Reply."}
    sim.simulate(ask_once, overrides=overrides)
    return playbooks[0]


@pytest.mark.parametrize("delivery", ["at_most_once", "at_least_once"])
def test_services_run_on_real_server(delivery, tmp_path):
    """At least once, `money` is killed in its first model call, and nobody subscribes to fleet-telemetry."""
    is_durable = delivery == "at_least_once"
    scripted, playbook = runpy.run_path(DIRECTORY / "scripted.py"), load_playbook()
    repository = shutil.copytree(SCENARIOS / "harbour_bikes", tmp_path / "repository")
    assert len(find_open_risks(repository)) == 11
    processes = {}

    def reply(body):
        task = json.loads(body["messages"][0]["content"])
        if "case" in task:
            return scripted["choose_action"](task)
        if is_durable and task["team"] == "money" and "restarted" not in processes:
            processes["money"].kill()
            start_service("restarted", "team.py", "money")
        return scripted["choose_fix"](task, playbook)

    def start_service(name, *arguments):
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=DIRECTORY, env=environment, stdout=subprocess.PIPE, text=True)
        processes[name] = stack.enter_context(process)
        stack.callback(process.kill)

    with start_real_server("nats", tmp_path) as url, Provider(reply) as provider, ExitStack() as stack:
        environment = os.environ | provider.environment | {"NATS_URL": url, "REPOSITORY": str(repository)}
        environment |= {"DELIVERY": delivery, "ACK_WAIT_S": "1.5", "SCAN_INTERVAL_S": "0"}
        for name in ("monitor", "scanner", "sweeper", "owner")[: 4 if is_durable else 2]:
            start_service(name, f"{name}.py")
        for team in TEAMS:
            services = ["maintenance-scheduler"] if is_durable and team == "fleet" else []
            start_service(team, "team.py", team, *services)
        assert processes["monitor"].communicate(timeout=300)[0] == "11 of 11 findings reported\n"
        if is_durable:
            processes["owner"].kill()
            assert "fleet-telemetry/no-owner assign" in processes["owner"].communicate()[0]
            assert "restarted" in processes
    assert find_open_risks(repository) == []
