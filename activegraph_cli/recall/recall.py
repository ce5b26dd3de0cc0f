"""From a query to the lines of its answer."""

from __future__ import annotations

from activegraph_cli.errors import require_extra
from activegraph_cli.recall.answer import AnswerWriter
from activegraph_cli.recall.corpus import Corpus
from activegraph_cli.recall.index import Index
from activegraph_cli.recall.query import Query
from activegraph_cli.recall.ranking import ranked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from activegraph_cli.graph.projection import Projection
    from activegraph_cli.log.model import Run, Slice
    from activegraph_cli.recall.encoder import Encoder
    from activegraph_cli.recall.passage import Selection
    from activegraph_cli.recall.ranking import Hit
    from activegraph_cli.settings import Settings

_DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
# So many passages have their fields looked at, or more if the budget could hold more.
_CANDIDATES, _FEWEST_TOKENS_PER_LINE = 1000, 10


def recall(
    projection: Projection,
    settings: Settings,
    sources: list[tuple[Run, list[Slice]]],
    selection: Selection,
    text: str,
    *,
    budget_tokens: int,
    as_text: bool,
    names_runs: bool,
) -> list[str]:
    """Answer a query. `sources` are the runs to search, each with the slices of it that count."""
    encoder = encoder_for(settings) if settings.embeddings else None

    def search() -> tuple[Query, list[Hit]]:
        corpus = Corpus(Index(projection, selection))
        for run, slices in sources:
            corpus.add(run, slices)
        query, alike = Query(text, corpus), {}
        if encoder and corpus.count and query.has_words:
            from activegraph_cli.recall.embeddings import likeness

            alike = likeness(corpus, encoder, query.topic())
        return query, ranked(corpus, query, alike, max(_CANDIDATES, budget_tokens // _FEWEST_TOKENS_PER_LINE))

    if not sources:
        return []
    query, hits = projection.using_file(search)
    return AnswerWriter(projection.log, query.terms, as_text, names_runs).lines(hits, budget_tokens)


def encoder_for(settings: Settings) -> Encoder:
    """The model of AG_EMBEDDINGS, or without one the default."""
    require_extra("embeddings", "numpy", "onnxruntime", "tokenizers", "huggingface_hub")
    from activegraph_cli.recall.encoder import encoder_of

    return encoder_of(settings.embeddings or _DEFAULT_MODEL, may_download=not settings.offline)
