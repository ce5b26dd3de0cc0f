"""The behaviours that check what the model says against the graph."""

import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any
from unicodedata import normalize

from activegraph_cli import Context

Record = dict[str, Any]

# A shorter quote is found in almost any source.
_MIN_QUOTE_CHARS = 8
# Apostrophes and quotation marks, and then hyphens and dashes.
_ALIKE = (
    [*"'\"`\u00ab\u00b4\u00bb\u02bc\u2018\u2019\u201a\u201c\u201d\u201e\u2032"],
    [*"-\u2010\u2011\u2012\u2013\u2014\u2212"],
)


def verify(context: Context) -> Iterator[Record]:
    """A candidate whose quote is in its source becomes evidence, for a new claim or for one with the same text."""
    candidate, source = context["bind"]["candidate"], context["bind"]["source"]
    text = " ".join(candidate["data"]["text"].split())
    found = _find(candidate["data"]["quote"], source["data"]["text"]) if text else None
    yield {"type": "object.updated", "payload": {"id": candidate["id"], "patch": {"verified": bool(found)}}}
    if not found:
        return
    same = [claim for claim, known in claims_of(context).items() if known.casefold() == text.casefold()]
    if not same:
        yield _object("claim", text=text)
    yield _object("evidence", quote=found[0], start=found.start())
    yield _edge("$evidence", "supports", same[0] if same else "$claim")
    yield _edge("$evidence", "quotes", source["id"])


def compare(context: Context) -> Iterator[Record]:
    """Each claim meets only earlier ones, so that no pair is judged twice."""
    claim, claims = context["bind"]["claim"]["id"], claims_of(context)
    words, earlier = _words(claims[claim]), list(claims)[: list(claims).index(claim)]
    earlier.sort(key=lambda other: -len(words & _words(claims[other])))
    if not (nearest := earlier[: max(context.settings["compare_with"], 0)]):
        return
    prompt = context.prompt("compare", earlier="\n".join(f"{other}: {claims[other]}" for other in nearest))
    answer = context.llm(prompt, schema=Path(context.folder, "answers", "compare.json").read_text())
    reasons = {other: item["reason"] for item in answer["contradictions"] for other in _ids([item["claim"]], nearest)}
    for n, (other, reason) in enumerate(reasons.items()):
        yield _object("contradiction", claims=[other, claim], reason=reason) | {"as": f"c{n}"}
        yield _edge(f"$c{n}", "between", other)
        yield _edge(f"$c{n}", "between", claim)


def cite(context: Context) -> Iterator[Record]:
    """A draft becomes a memo, less its citations of claims without evidence, and the points that are left with none."""
    draft = context["bind"]["draft"]["data"]
    supported = {match["bind"]["claim"]["id"] for match in evidence_of(context)}
    points = [{"text": point["text"].strip(), "cites": _ids(point["cites"], supported)} for point in draft["points"]]
    kept = [point for point in points if point["text"] and point["cites"]]
    yield _object("memo", points=kept, dropped=len(points) - len(kept), partial=draft.get("partial", False))
    yield _edge("$memo", "answers", context["bind"]["inquiry"]["id"])
    for claim in dict.fromkeys(claim for point in kept for claim in point["cites"]):
        yield _edge("$memo", "cites", claim)


def claims_of(context: Context) -> dict[str, str]:
    return {claim["id"]: claim["data"]["text"] for claim in context.store.graph(context.run, kind="claim")}


def evidence_of(context: Context) -> list[Record]:
    return context.store.query(context.run, "(claim:claim)<-[:supports]-(evidence:evidence)-[:quotes]->(source:source)")


def _find(quote: str, text: str) -> re.Match[str] | None:
    """Case, spacing, and the shape of marks may differ. It cannot start or end inside a number."""
    quote = quote.strip().strip("".join(_ALIKE[0]) + ".… ")
    if len(quote) < _MIN_QUOTE_CHARS:
        return None
    words = r"\s+".join("".join(map(_any_shape, word)) for word in normalize("NFC", quote).split())
    boundary = r"(?!(?<=\d)[.,]?\d)(?!(?<=\d[.,])\d)"
    return re.search(boundary + words + boundary, text, re.IGNORECASE)


def _any_shape(character: str) -> str:
    """A pattern for a character as it may be typed or typeset."""
    alike = next((marks for marks in _ALIKE if character in marks), [character, normalize("NFD", character)])
    return f"(?:{'|'.join(map(re.escape, dict.fromkeys(alike)))})\N{SOFT HYPHEN}?"


def _ids(mentions: Iterable[str], known: Container[str]) -> list[str]:
    """Models write claim#2 as 2, [claim#2] or Claim 2 too."""
    spelt = (re.fullmatch(r"\W*(?:claim\W*)?(\d+)\W*", mention, re.IGNORECASE) for mention in mentions)
    return [claim for claim in dict.fromkeys(f"claim#{found[1]}" for found in spelt if found) if claim in known]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _object(kind: str, **data: object) -> Record:
    return {"type": "object.created", "payload": {"kind": kind, "data": data}, "as": kind}


def _edge(src: str, kind: str, dst: str) -> Record:
    return {"type": "relation.created", "payload": {"src": src, "kind": kind, "dst": dst}}
