"""HTML, built so that any text is escaped unless it is marked as markup."""

from collections.abc import Iterable
from html import escape

from allocator.present.charts.drawing import colour
from allocator.present.labels import HEADINGS, TERMS


class Html(str):
    __slots__ = ()


def joined(content: object) -> Html:
    """Lists are flattened, and None and False stand for nothing."""
    if isinstance(content, str):
        return content if isinstance(content, Html) else Html(escape(content))
    return Html("".join(map(joined, content)) if isinstance(content, Iterable) else "")


def h(selector: str, *content: object, **attributes: str | None) -> Html:
    """h("p.muted", "text", data_view="1") is <p class="muted" data-view="1">text</p>."""
    name, *classes = selector.split(".")
    given = {"class": " ".join(classes) or None, **attributes}
    pairs = (f' {key.replace("_", "-")}="{escape(text)}"' for key, text in given.items() if text is not None)
    return Html(f"<{name or 'div'}{''.join(pairs)}>{joined(content)}</{name or 'div'}>")


def term(name: str | None, label: str = "") -> Html:
    """A label that explains itself to a pointer, if it names a term."""
    return h("span.term", label or HEADINGS[name], title=TERMS[name]) if name else joined(label)


def badge(tone: str, label: str) -> Html:
    return h(f"span.badge.{tone}", label)


def named(at: int, key: str) -> Html:
    return h("span.named", h("i.swatch", style=f"background: var({colour(at)})"), h("bdi", key))


def card_head(title: object, note: object = None, *more: object) -> Html:
    return h("header.card-head", h("div", h("h2", title), note and h("p.muted", note)), *more)


def facts(*rows: tuple[object, object] | None) -> Html:
    return h("dl.facts", [h("div", h("dt", row[0]), h("dd", row[1])) for row in rows if row])
