"""What an answer has cost: its tokens, and their price."""

from __future__ import annotations

import sys
import threading
from importlib import import_module

from activegraph_cli.llm.question import Tokens

_TOKENS_PER_PRICE = 1_000_000
# genai-prices tells most providers by the model's name. These have models that it does not place so.
_PROVIDERS = (None, "openai", "openrouter")


def load_prices_meanwhile() -> None:
    """Begin to import the table of prices, which takes as long as a short answer does."""
    if "genai_prices" not in sys.modules:
        threading.Thread(target=import_module, args=("genai_prices",), daemon=True).start()


def figures_of(tokens: Tokens, model: str, price: tuple[float, float] | None) -> dict[str, object]:
    """The usage and the cost, for a response's ctx. `price` is in dollars for a million tokens, in and out."""
    if (tokens.used, tokens.made, tokens.total) == (None, None, None):
        return {"estimated_cost_usd": 0} if price == (0, 0) else {}
    used, made = tokens.used or 0, tokens.made or 0
    total = max(used + made, tokens.total or 0)
    usage = {"input_tokens": used, "output_tokens": made, "total_tokens": total}
    # xAI counts reasoning in the total alone, and bills it as output.
    billed = total - used
    cost = (used * price[0] + billed * price[1]) / _TOKENS_PER_PRICE if price else _listed_cost(tokens, billed, model)
    return {"usage": usage | ({"cached_tokens": tokens.cached} if tokens.cached else {})} | (
        {} if cost is None else {"estimated_cost_usd": round(cost, 12)}
    )


def _listed_cost(tokens: Tokens, output: int, model: str) -> float | None:
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.used or 0,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.written,
        cache_write_1h_tokens=tokens.written_for_an_hour,
        output_tokens=output,
    )
    for provider in _PROVIDERS:
        try:
            return float(calc_price(usage, model, provider_id=provider).total_price)
        except (LookupError, ValueError):  # an unknown model, or counts that contradict each other
            continue
    return None
