"""Generates worlds of any size by copying the services of Harbour Bikes."""

from hashlib import sha256
from pathlib import Path

import tomli_w
from msgspec.structs import replace

from sim.codec import to_plain
from sim.config.files import SHIPPED_DIRECTORY
from sim.errors import BadInput
from sim.world.loading import load_world
from sim.world.playbook import apply_fix
from sim.world.spec import Service, WorldSpec, load_playbook

MAX_SERVICES = 50_000
SERVICES_PER_TEAM = 4
RISK_RATE = 0.75  # the probability that a copy still has each of its original's risks


def generate_world(services: int, seed: int = 0) -> WorldSpec:
    """Return a world with `services` services, chosen by `seed`. Raise `BadInput` for a count out of range.

    The first eight are those of Harbour Bikes, so its fault plans and playbook still apply.
    """
    directory = SHIPPED_DIRECTORY / "scenarios" / "harbour_bikes"
    base, playbook = load_world(directory / "world.toml"), load_playbook(directory / "playbook.toml")
    if not len(base.services) <= services <= MAX_SERVICES:
        raise BadInput(
            f"a generated world has {len(base.services)} to {MAX_SERVICES:,} services, not {services}"
        )

    def draw_fraction(label: str) -> float:
        return int.from_bytes(sha256(f"{seed}/{label}".encode()).digest()[:6]) / 2**48

    originals = list(base.services)
    teams, all_services, files = dict.fromkeys(base.teams), dict(base.services), dict(base.files)
    risks, needs = list(base.risks), list(base.needs)
    for index in range(len(originals), services):
        original = originals[int(draw_fraction(f"original/{index}") * len(originals))]
        name, template = f"{original}-{index + 1}", base.services[original]
        team = f"team-{(index - len(originals)) // SERVICES_PER_TEAM + 1}"
        teams[team], all_services[name] = None, Service(team=team, group=template.group)
        copied_files = {
            name + path.removeprefix(original): text.replace(original, name).replace(
                f"owner: {template.team}\n", f"owner: {team}\n"
            )
            for path, text in base.service_files[original]
        }
        for risk in (risk for risk in base.risks if risk.service == original):
            risk = replace(risk, file=name + risk.file.removeprefix(original))
            if draw_fraction(f"risk/{risk.id}") < RISK_RATE:
                risks.append(risk)
            elif edit := apply_fix(playbook, copied_files, risk.category, risk.file, [team], team):
                copied_files[edit.path] = edit.content
        needs += [
            replace(
                need, file=name + need.file.removeprefix(original), text=need.text.replace(original, name)
            )
            for need in base.needs
            if need.service == original
        ]
        files |= copied_files
    return WorldSpec(
        name=f"{base.name}, {services} services",
        teams=tuple(teams),
        services=all_services,
        risks=tuple(risks),
        needs=tuple(needs),
        files=dict(sorted(files.items())),
    )


def write_world(spec: WorldSpec, directory: Path) -> Path:
    """Write `spec` to `directory`, and return the path of its `world.toml`.

    Raise `BadInput` if `directory` is not empty or not writable, or if a path in `spec` is not relative.
    """
    for name in [*spec.services, *spec.files]:
        if "\\" in name or ":" in name or any(part in ("", ".", "..") for part in name.split("/")):
            raise BadInput(f"{name!r} is not a plain relative path, so it could resolve outside {directory}")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise BadInput(f"{directory}: not empty. Name a new directory, so that nothing is overwritten.")
        for service in spec.services:
            (directory / service).mkdir()
        for path, text in [*spec.files.items(), ("world.toml", _format_world_toml(spec))]:
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            (directory / path).write_text(text, "utf-8", newline="\n")
    except OSError as error:
        raise BadInput(f"{error.filename or directory}: {error.strerror}") from None
    return directory / "world.toml"


def _format_world_toml(spec: WorldSpec) -> str:
    tables = {key: getattr(spec, key) for key in ("version", "name", "teams", "services", "risks", "needs")}
    return tomli_w.dumps(to_plain(tables))
