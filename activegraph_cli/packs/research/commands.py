"""`active-graph research COMMAND`."""

import re
from argparse import ArgumentParser
from collections.abc import Iterator

from activegraph_cli import Context, Error, InvalidError, NotFoundError

from .reading import sources_of
from .steps import Record, claims_of, evidence_of


def read(context: Context) -> str:
    parser = ArgumentParser("active-graph research read", description="Add sources, and print their claims.")
    parser.add_argument(
        "files", nargs="+", metavar="SOURCE", help="a text file, a folder, a URL, or - for standard input"
    )
    parser.add_argument("--fresh", action="store_true", help="fetch a page even if this run has read it")
    parser.add_argument("--title", help="the default is the file's name, or the page's title")
    parser.add_argument("--url", help="where the text is from, for the memo to link to")
    args, store, run = parser.parse_args(context["args"]), context.store, context.run
    given = [data for name in args.files for data in sources_of(context, name, args.title, args.url, args.fresh)]
    known = [source["data"] for source in store.graph(run, kind="source")]
    if new := [data for n, data in enumerate(given) if data not in known + given[:n]]:
        lines = ({"type": "object.created", "actor": "user", "payload": {"kind": "source", "data": d}} for d in new)
        store.emit_batch(run, lines)
    try:
        store.react(run, strict=True, retry_failed=True)
    except Error as error:
        raise error.at("the sources are stored, but not read yet") from None
    sources = [source for source in store.graph(run, kind="source") if source["data"] in given]
    return "\n".join(_findings(context, sources))


def memo(context: Context) -> str:
    parser = ArgumentParser("active-graph research memo", description="Print a memo as Markdown.")
    parser.add_argument("question", nargs="?", help="what a new memo is to answer; the default is to print the latest")
    question, store, run = parser.parse_args(context["args"]).question, context.store, context.run
    if question is not None:
        _inquire(context, question.strip())
    if found := store.query(run, "(memo:memo)-[:answers]->(inquiry:inquiry)"):
        latest = found[-1]["bind"]
        return "\n\n".join(_markdown(context, latest["inquiry"]["data"]["text"], latest["memo"]["data"]))
    raise NotFoundError("there is no memo", hint="`active-graph research memo QUESTION` writes one")


def _inquire(context: Context, question: str) -> None:
    if not question:
        raise InvalidError("the question is empty")
    store, run = context.store, context.run
    store.react(run)  # so that every source has been read
    if not claims_of(context):
        raise InvalidError("there are no claims to write about", hint="`active-graph research read FILE` finds some")
    inquiry = store.emit(run, "object.created", {"kind": "inquiry", "data": {"text": question}}, actor="user")["id"]
    why = Error("no behaviour wrote one")
    try:
        store.react(run, strict=True)
    except Error as error:  # it may be another pack's step that is left
        why = error
    answers = store.graph(run, edges=True, kind="answers", dst=inquiry)
    if not any(edge["src"].startswith("memo#") for edge in answers):
        raise why.at(f"{inquiry} has no memo yet")


def _findings(context: Context, sources: list[Record]) -> Iterator[str]:
    evidence = [match["bind"] for match in evidence_of(context)]
    candidates = [match["bind"] for match in context.store.query(context.run, "(c:candidate)-[:from]->(s:source)")]
    for source in sources:
        yield f"{source['id']} {source['data']['title']}"
        for match in evidence:
            if match["source"]["id"] == source["id"]:
                yield f"  {match['claim']['id']} {match['claim']['data']['text']}"
        for match in candidates:
            if match["s"]["id"] == source["id"] and not match["c"]["data"].get("verified"):
                yield f"  dropped, as its quote is not in the source: {_inline(match['c']['data']['text'])}"


def _markdown(context: Context, question: str, memo: Record) -> Iterator[str]:
    """Its paragraphs. A contradiction of a cited claim is listed whether or not the model mentioned it."""
    cited = [claim for point in memo["points"] for claim in point["cites"]]
    disputes = [node["data"] for node in context.store.graph(context.run, kind="contradiction")]
    disputes = [dispute for dispute in disputes if set(dispute["claims"]) & set(cited)]
    numbers = list(dict.fromkeys([*cited, *(claim for dispute in disputes for claim in dispute["claims"])]))

    def marked(text: str, claims: list[str]) -> str:
        return f"- {_escaped(text)}" + "".join(f"[^{numbers.index(claim) + 1}]" for claim in claims)

    yield f"# {_escaped(question)}"
    yield "\n".join(marked(point["text"], point["cites"]) for point in memo["points"]) or "No point has evidence."
    if memo.get("dropped"):
        yield f"Points left out for want of evidence: {memo['dropped']}."
    if memo.get("partial"):
        yield "There were more claims than the model could be shown."
    if disputes:
        yield "## Contradictions"
        yield "\n".join(marked(dispute["reason"], dispute["claims"]) for dispute in disputes)
    claims, evidence = claims_of(context), [match["bind"] for match in evidence_of(context)]
    for n, claim in enumerate(numbers, 1):
        quotes = "; ".join(_quotation(match) for match in evidence if match["claim"]["id"] == claim)
        yield f"[^{n}]: {_escaped(claims.get(claim, 'Removed.'))} ({claim}) {quotes or 'It has no evidence.'}"


def _quotation(match: Record) -> str:
    source = match["source"]["data"]
    title = f"[{_escaped(source['title'])}](<{source['url']}>)" if source.get("url") else _escaped(source["title"])
    return f'"{_escaped(match["evidence"]["data"]["quote"])}", {title}'


def _escaped(text: str) -> str:
    """So that a model's or a source's words cannot pass for a citation, a link or HTML."""
    return re.sub(r"[\\\[\]<*`]", r"\\\g<0>", _inline(text))


def _inline(text: str) -> str:
    return " ".join(text.split())
