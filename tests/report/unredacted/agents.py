"""Puts dummy credentials in each part of a recording. Only the stored results are used by tests."""

import sim

ENVIRONMENT_KEY = "dummy-environment-1234567890-1234567890"


@sim.recorded(stand_in=lambda url, headers: {"access_token": "dummy-result-1"})
async def fetch_token(url, headers):
    return {"access_token": "dummy-result-1"}


class Settings(sim.Settings):
    service_password: str = ""


async def main(run, settings: Settings):
    run.log("first used dummy-body-1")
    run.log("x" * 170 + ENVIRONMENT_KEY)
    run.publish("jobs", {"api_key": "dummy-body-1", "password": "dummy-"}, correlation=ENVIRONMENT_KEY)
    (await run.subscribe("jobs").next()).decline("see https://user:dummy-url-1@host.example/")
    await fetch_token(
        "https://host.example/?api_key=dummy-query-1", {"Authorization": "Bearer dummy-header-1"}
    )
    await run.ask("clerk", '{"password": "dummy-prompt-1"}', str, lambda prompt: "got dummy-prompt-1")
    run.check("authenticated", False, f"rejected {settings.service_password}")
