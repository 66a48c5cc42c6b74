"""Writes the results of hunts as JUnit XML: a suite for each variant, and a case for each check."""

from collections.abc import Mapping, Sequence
from pathlib import Path
lazy from xml.etree.ElementTree import Element, SubElement, indent, tostring

from sim.errors import BadInput
from sim.experiments.hunt.result import Hunt
from sim.storage import write_atomically


def write_junit(path: Path, scenario_name: str, hunts: Sequence[Hunt], commands: Mapping[str, str]) -> None:
    """Write `hunts` of `scenario_name` to `path`, or raise `BadInput`. `commands` repeat failures, by digest."""
    root = Element("testsuites")
    for hunt in hunts:
        name = _escape(f"{scenario_name}.{hunt.variant}")
        cases: list[tuple[str, str, str]] = [
            (check, "", "") for check in dict.fromkeys([*hunt.held, *hunt.builtin_held])
        ]
        for failure in hunt.failures:
            text = f"{failure.detail}\n{commands.get(failure.result.digest, failure.faults)}".strip()
            cases.append((failure.check or failure.error or "", "failure", text))
        if hunt.inconclusive or hunt.aborted:
            cases.append(("inconclusive", "error", "\n".join(hunt.describe_gaps())))
        suite = SubElement(root, "testsuite", name=name, tests=str(len(cases)))
        for tag in ("failure", "error"):
            suite.set(f"{tag}s", str(sum(case[1] == tag for case in cases)))
        SubElement(SubElement(suite, "properties"), "property", name="model", value=_escape(hunt.model))
        for case_name, tag, text in cases:
            case = SubElement(suite, "testcase", classname=name, name=_escape(case_name))
            if tag:
                SubElement(case, tag, message=_escape(text.partition("\n")[0])).text = _escape(text)
    indent(root)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, tostring(root, "utf-8", xml_declaration=True))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def _escape(text: str) -> str:
    """XML 1.0 has no form for most control characters."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)
