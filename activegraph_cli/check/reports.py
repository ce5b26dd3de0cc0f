"""A check's verdicts, for CI systems."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING
from xml.etree import ElementTree

if TYPE_CHECKING:
    from collections.abc import Iterator

    from activegraph_cli.check.file import Verdict

_MAX_LISTED = 10
_NOT_PRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def _printable(text: object) -> str:
    return _NOT_PRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text))


def junit(verdicts: list[Verdict]) -> str:
    errors = sum(verdict.error is not None for verdict in verdicts)
    counts = {
        "tests": len(verdicts),
        "failures": sum(not verdict.ok for verdict in verdicts) - errors,
        "errors": errors,
    }
    root = ElementTree.Element("testsuites", {name: str(count) for name, count in counts.items()})
    root.set("time", f"{sum(verdict.seconds for verdict in verdicts):.3f}")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "active-graph check", **root.attrib})
    for verdict in verdicts:
        name = _printable(verdict.file)
        case = ElementTree.SubElement(
            suite, "testcase", classname="check", name=name, file=name, time=f"{verdict.seconds:.3f}"
        )
        if verdict.error:
            ElementTree.SubElement(case, "error", message=_printable(verdict.error))
        elif not verdict.ok:
            listed = [_printable(divergence) for divergence in verdict.divergences[:_MAX_LISTED]]
            ElementTree.SubElement(case, "failure", message=listed[0], type="divergence").text = "\n".join(listed)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode")


def github_lines(verdicts: list[Verdict]) -> Iterator[str]:
    """Yield a GitHub Actions annotation for each failed file: its first difference, from which most others follow."""
    for verdict in verdicts:
        if not verdict.ok:
            line = verdict.error.line or 1 if verdict.error else verdict.divergences[0].line
            file = _escaped(verdict.file).replace(":", "%3A").replace(",", "%2C")
            message = _escaped(verdict.error or verdict.divergences[0])
            yield f"::error file={file},line={line},title=active-graph check::{message}"


def _escaped(text: object) -> str:
    return _printable(text).replace("%", "%25").replace("\n", "%0A")
