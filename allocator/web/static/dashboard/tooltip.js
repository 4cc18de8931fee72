// Explains a term on hover, focus or touch. One fixed element serves all, so that no scrolling table clips it.

const GAP = 8;

export function explainTerms(tip) {
  let shown;

  function show(element) {
    shown = element;
    tip.hidden = !element;
    if (!element) return;
    tip.textContent = element.getAttribute("aria-description");
    const { left, top, bottom } = element.getBoundingClientRect();
    const above = top - tip.offsetHeight - GAP;
    tip.style.left = `${Math.max(GAP, Math.min(left, innerWidth - tip.offsetWidth - 3 * GAP))}px`;
    tip.style.top = `${above > GAP ? above : bottom + GAP}px`;
  }

  for (const type of ["pointerover", "focusin"])
    addEventListener(type, (event) => show(event.target.closest?.(".term")));
  addEventListener("scroll", () => shown && show(shown), true);
  addEventListener("hashchange", () => show(null));
  addEventListener("keydown", (event) => event.key === "Escape" && show(null));
}
