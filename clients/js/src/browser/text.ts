// A payload's text in place of an element's content, which comes back when the payload goes.

interface Replaced {
  text: string;
  original: Node[];
  /** The parser may still append the rest of the original. */
  unfinished: boolean;
}

const replaced = new WeakMap<Element, Replaced>();

/** Given no text, it restores the content. What the page has written since is the page's, and stays. */
export const setText = (element: Element, text?: string) => {
  const before = replaced.get(element);
  const unfinished = document.readyState === "loading";
  if (before?.unfinished) {
    const first = element.firstChild;
    if (element.textContent !== before.text && element.textContent.startsWith(before.text)) {
      if (first instanceof Text) first.deleteData(0, before.text.length);
      before.original.push(...element.childNodes);
      element.textContent = before.text;
    }
    before.unfinished = unfinished;
  }
  if (before?.text === text) return;
  const original = before?.text === element.textContent ? before.original : [...element.childNodes];
  if (text === undefined) {
    replaced.delete(element);
    if (original === before?.original) element.replaceChildren(...original);
  } else {
    replaced.set(element, { text, original, unfinished });
    element.textContent = text;
  }
};
