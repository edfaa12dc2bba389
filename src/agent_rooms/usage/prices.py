"""List prices, from the table that comes with `genai-prices`. It makes no network request."""

from contextlib import suppress

from agent_rooms.common import times
from agent_rooms.usage.requests import Request


def cost_of(request: Request) -> float | None:
    """Return the cost in US dollars, or None if the model is unknown."""
    if request.cost is not None:
        return request.cost
    if not request.tokens.total:
        return 0.0
    from genai_prices import Usage, calc_price  # An unused session never needs it.

    tokens = request.tokens
    usage = Usage(
        input_tokens=tokens.input + tokens.cache_read + tokens.cache_write,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=min(request.cache_write_1h, tokens.cache_write),
        web_searches=request.web_searches,
    )
    # The table may know the model but not its gateway. It knows Bedrock's ids only under `aws`.
    for provider in dict.fromkeys((request.provider or None, None, "aws")):
        with suppress(LookupError, ValueError):
            found = calc_price(
                usage,
                request.model,
                provider_id=provider,
                genai_request_timestamp=times.moment(request.time),
                price_context={"speed": request.speed} if request.speed else None,
            )
            return float(found.total_price)
    return None
