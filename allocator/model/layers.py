"""A layer is the line from 0 to 1. Each of its experiments holds spans of it, and each subject is a point."""

from allocator.model.errors import Conflict
from allocator.model.experiment import Layer
from allocator.model.run import Span

ROUNDING = 1e-9


def claim(layer: Layer, held: list[Span], taken: list[Span]) -> list[Span]:
    """Spans that add up to the share: first those already `held`, then what others have not `taken`."""
    edges = [0.0, *(edge for span in sorted(held + taken) for edge in span), 1.0]
    spans, wanted = [], layer.share
    for start, end in held + list(zip(edges[::2], edges[1::2], strict=True)):
        if wanted > ROUNDING and end - start > ROUNDING:
            spans.append((start, end if end - start < wanted + ROUNDING else start + wanted))
            wanted -= end - start
    if wanted > ROUNDING:
        raise Conflict(
            f"`layer.share` would put layer {layer.key!r} over 100%: {layer.share - wanted:.1%} of it is free"
        )
    return spans
