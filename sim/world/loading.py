"""Loads a world's directory, and checks that its initial state matches its `world.toml`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

from msgspec.structs import asdict

from sim.config.files import format_suggestion, read_text, read_toml
from sim.config.validation import KeyPath, make_setting_error, validate
from sim.errors import BadInput
from sim.world.checker.formats import SHARED_FILE, get_format, get_value, parse_file
from sim.world.checker.ranges import RangeRule
from sim.world.checker.rule import Rule
from sim.world.checker.rule_input import parse_platform
from sim.world.checker.rules import FromEnvironment
from sim.world.checker.violation import RuleViolation
from sim.world.spec import Need, Risk, WorldFile, WorldSpec

MAX_FILES_PER_SERVICE = 1000

# Temporary files would change digests, and credential files would reach prompts and cassettes.
_EXCLUDED_NAME = re.compile(
    r"\..*|__pycache__|node_modules|thumbs\.db|desktop\.ini|#.*#|.*~|.*\.(bak|orig|rej|sw[a-p]|tmp|py[co])"
    r"|.*\.(env|pem|key|p12|pfx|jks|keystore|tfstate|tfvars)|id_(rsa|dsa|ecdsa|ed25519)|kubeconfig"
    r"|(credentials|secrets?)(\.(json|ya?ml|toml|ini|txt))?",
    re.IGNORECASE,
)


def load_world(path: Path) -> WorldSpec:
    """Return the world that the `world.toml` at `path` describes. Raise `BadInput` if it is invalid."""
    world_file = validate(read_toml(path), WorldFile, path)
    root, teams = path.parent.resolve(), set(world_file.teams)
    if len(teams) < len(world_file.teams):
        raise make_setting_error(path, ["teams"], "a team is listed twice. Remove one.")
    # Names are matched here and not by the file system, so that case and accents mean the same everywhere.
    entries = {normalize("NFC", entry.name): entry for entry in root.iterdir()}
    files = (
        {SHARED_FILE: read_text(_check_symlink(root, entries[SHARED_FILE]))} if SHARED_FILE in entries else {}
    )
    items: list[Risk | Need] = [*world_file.risks, *world_file.needs]
    referenced_paths = {item.file[: end.start()] for item in items for end in re.finditer("/|$", item.file)}
    for name, service in world_file.services.items():
        if service.team not in teams:
            message = f"`{service.team}` is not one of the teams. {format_suggestion(service.team, world_file.teams)}"
            raise make_setting_error(path, ["services", name, "team"], message)
        if name not in entries or not entries[name].is_dir():
            directories = sorted(name for name, entry in entries.items() if entry.is_dir())
            message = (
                f"there is no directory `{name}` beside this file. {format_suggestion(name, directories)}"
            )
            raise make_setting_error(path, ["services", name], message)
        for count, (relative, file) in enumerate(_iter_files(root, entries[name], name, referenced_paths)):
            if count == MAX_FILES_PER_SERVICE:
                raise BadInput(f"{entries[name]}: more than the limit of {MAX_FILES_PER_SERVICE} files")
            files[relative] = read_text(file)
    spec = WorldSpec(**asdict(world_file), files=dict(sorted(files.items())))
    _check_initial_state(spec, path)
    return spec


def _check_symlink(root: Path, path: Path) -> Path:
    """Return `path`, unless it links to a directory or outside `root`: its content would reach prompts."""
    if path.is_symlink() and (path.is_dir() or not Path(os.path.realpath(path)).is_relative_to(root)):
        raise BadInput(f"{path}: a link to a directory, or to a file outside the world. Use a copy.")
    return path


def _iter_files(
    root: Path, directory: Path, prefix: str, referenced_paths: set[str]
) -> Iterator[tuple[str, Path]]:
    """Yield each file in `directory` with its path in the world. A `referenced_paths` path is never excluded."""
    try:
        entries = sorted(_check_symlink(root, directory).iterdir())
    except OSError as error:
        raise BadInput(f"{directory}: {error.strerror}") from None
    for entry in entries:
        relative = f"{prefix}/{normalize('NFC', entry.name)}"
        if _EXCLUDED_NAME.fullmatch(entry.name) and relative not in referenced_paths:
            continue
        if entry.is_dir():
            yield from _iter_files(root, entry, relative, referenced_paths)
        elif _check_symlink(root, entry).is_file():
            yield relative, entry


def _check_initial_state(spec: WorldSpec, path: Path) -> None:
    shared_text = spec.files.get(SHARED_FILE, "")
    for table, items in (("risks", spec.risks), ("needs", spec.needs)):
        seen_ids = set()
        for index, item in enumerate(items):
            assert isinstance(item, Risk | Need)
            key_path: KeyPath = [table, index]
            _check_file(spec, item, path, [*key_path, "file"])
            if item.id in seen_ids:
                advice = "Give one a `name`." if isinstance(item, Risk) else "Merge them."
                raise make_setting_error(path, key_path, f"two {table} are called `{item.id}`. {advice}")
            seen_ids.add(item.id)
            for rule in item.rules if isinstance(item, Risk) else [item.rule]:
                if message := _find_rule_error(spec, rule, item.file):
                    raise make_setting_error(path, key_path, message)
            files = spec.service_files[item.service]
            if isinstance(item, Need):
                if reason := spec.find_need_violation(item, files, shared_text):
                    raise make_setting_error(
                        path, key_path, f"broken from the start: {reason}. Fix the file or the rule."
                    )
            elif spec.find_risk_violation(item, files, shared_text) is None:
                message = f"`{item.id}` is fixed from the start. Tighten its rules, or put it in {item.file}."
                raise make_setting_error(path, key_path, message)


def _check_file(spec: WorldSpec, item: Risk | Need, path: Path, key_path: KeyPath) -> None:
    if item.service not in spec.services or ".." in item.file.split("/"):
        message = (
            f"`{item.file}` is not inside a service's directory. {format_suggestion(item.file, spec.files)}"
        )
        raise make_setting_error(path, key_path, message)
    if item.file not in spec.files:
        known_files = dict(spec.service_files[item.service])
        raise make_setting_error(
            path, key_path, f"there is no file `{item.file}`. {format_suggestion(item.file, known_files)}"
        )
    try:
        parse_file(item.file, spec.files[item.file])
    except RuleViolation as violation:
        grammar = " (the checker reads the syntax of 3.11)" if get_format(item.file) == "Python" else ""
        raise make_setting_error(
            path, key_path, f"{violation}{grammar}. Fix it, or no edit can be checked."
        ) from None


def _find_rule_error(spec: WorldSpec, rule: Rule, file: str) -> str | None:
    """Return why no edit of `file` could satisfy `rule`, or None."""
    file_format, content = get_format(file), parse_file(file, spec.files[file])
    if file_format not in rule.formats:
        tag = rule.__struct_config__.tag
        return f"a `{tag}` rule reads {', '.join(rule.formats)}, but {file} is {file_format}. Try a `lines` rule."
    if isinstance(rule, FromEnvironment):
        secret = content.get_variable(rule.key) if file_format == "Python" else get_value(content, rule.key)
        return None if secret else f"{file} has no secret at `{rule.key}`. Check the `key`."
    if not isinstance(rule, RangeRule):
        return None
    if rule.call and file_format != "Python":
        return f"`call` is for Python, but {file} is {file_format}. Remove it."
    if rule.call and not content.get_arguments(rule.call, rule.key, content.functions):
        return f"{file} never calls `{rule.call}`. Give the function's full name, with its module."
    if rule.shared:
        if SHARED_FILE not in spec.files:
            return f"`shared` needs a {SHARED_FILE} beside this file. Add one."
        try:
            defaults = parse_platform(spec.files[SHARED_FILE]).defaults
        except RuleViolation as violation:
            return f"{violation}. Fix it."
        if rule.shared not in defaults:
            return f"{SHARED_FILE} has no default `{rule.shared}`. {format_suggestion(rule.shared, defaults)}"
    return None
