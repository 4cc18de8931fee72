"""The text of `--graph`, as a causal graph. Names are only ever looked up, never evaluated."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, product

from allocator.model.errors import Invalid
from allocator.offline.files.table import folded

VARIANT = "variant"
MOST_NODES = 40
SIGNS = r"<->|->|<-|→|←|↔|=~|[;,\n]|(?<=\s)\+(?=\s)"
TOKEN = re.compile(rf'(?P<sign>{SIGNS})|"(?P<quoted>(?:[^"]|"")*)"|(?P<name>(?:(?!{SIGNS})[^"])+)|"')
SPELLINGS = {"→": "->", "←": "<-", "↔": "<->", "\n": ";", "+": ","}

Edge = tuple[str, str]


@dataclass(frozen=True)
class Graph:
    nodes: list[str]  # each after its causes
    arrows: list[Edge]  # a latent variable's arrows to its indicators are among them
    indicators: dict[str, list[str]]  # by latent variable; the first gives it its unit
    correlated: list[Edge]  # pairs with a common cause that is not in the graph

    @property
    def observed(self) -> list[str]:
        return [node for node in self.nodes if node not in self.indicators]

    @property
    def roots(self) -> list[str]:
        """The columns that nothing in the graph causes."""
        return [node for node in self.observed if not self.parents(node)]

    def parents(self, node: str) -> list[str]:
        return [source for source, target in self.arrows if target == node]


def parse_graph(text: str, variant_column: str) -> Graph:
    known = {folded(variant_column): VARIANT, VARIANT: VARIANT}
    arrows: list[Edge] = []
    correlated: list[Edge] = []
    indicators: dict[str, list[str]] = {}
    for groups, signs in _statements(text):
        groups = [[known.setdefault(folded(name), name) for name in group] for group in groups]
        for sign, (left, right) in zip(signs, pairwise(groups), strict=True):
            for a, b in product(left, right):
                if sign == "<->":
                    correlated.append((min(a, b), max(a, b)))
                else:
                    arrows.append((b, a) if sign == "<-" else (a, b))
                if sign == "=~":
                    indicators.setdefault(a, []).append(b)
    if not arrows:
        raise Invalid("--graph has no arrow; write one like 'variant -> visit -> spend'")
    if len(known) > MOST_NODES:
        raise Invalid(f"--graph may have at most {MOST_NODES} nodes")
    into = [f"{a} -> {b}" for a, b in arrows if b == VARIANT]
    if into := into + [f"{a} <-> {b}" for a, b in correlated if VARIANT in (a, b)]:
        raise Invalid(f"--graph has an arrow into the variant ({into[0]}), but only chance decides that")
    if VARIANT in indicators:
        raise Invalid("--graph: the variant is a column, so it cannot be a latent variable")
    arrows, correlated = list(dict.fromkeys(arrows)), list(dict.fromkeys(correlated))
    graph = Graph(_in_order(arrows, correlated), arrows, indicators, correlated)
    for a, b in correlated:
        if a == b or (a in graph.roots) != (b in graph.roots):
            raise Invalid(
                f"--graph cannot fit {a} <-> {b}: it joins two different nodes that both have causes, "
                "or two that have none"
            )
    return graph


def _in_order(arrows: list[Edge], correlated: list[Edge]) -> list[str]:
    order: TopologicalSorter[str] = TopologicalSorter()
    for source, target in sorted(arrows, key=lambda arrow: arrow[0] != VARIANT):
        order.add(target, source)
    for pair in correlated:
        for node in pair:
            order.add(node)
    try:
        return list(order.static_order())
    except CycleError as error:
        raise Invalid(f"--graph has a cycle: {' -> '.join(error.args[1])}") from None


def _statements(text: str) -> Iterator[tuple[list[list[str]], list[str]]]:
    """Each as its groups of names, and the signs between those."""
    groups: list[list[str]] = [[]]
    signs: list[str] = []
    start, wants_name = 0, True
    for token in TOKEN.finditer(text + ";"):
        if token["name"] and token["name"].isspace():
            continue
        sign = SPELLINGS.get(token["sign"], token["sign"])
        name = (token["name"] or "").strip() or (token["quoted"] or "").replace('""', '"')
        if sign == ";" and groups == [[]]:
            start = token.end()
            continue
        if not (name if wants_name else sign) or (sign == ";" and not signs):
            raise Invalid(
                f"--graph cannot be read at {text[start : token.end()].strip()!r}; write statements like "
                'a -> b; a, b -> c; b <-> c; latent =~ x, y, z, and put an unusual "name" in double quotes'
            )
        wants_name = not name
        if name:
            groups[-1].append(name)
        elif sign == ";":
            yield groups, signs
            groups, signs, start = [[]], [], token.end()
        elif sign != ",":
            groups.append([])
            signs.append(sign)
