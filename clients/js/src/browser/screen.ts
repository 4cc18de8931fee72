// When an element is on screen.

/** The elements that have the boxes: one with `display: contents` has none of its own. */
const boxesOf = (element: Element): Element[] => {
  const { display } = getComputedStyle(element);
  if (display === "contents") return [...element.children].flatMap(boxesOf);
  return display === "none" ? [] : [element];
};

const standIns = (element: Element): Element[] => {
  if (getComputedStyle(element).display !== "contents") return [element];
  // If it holds no box, as in a variant that shows nothing, a neighbour tells where it is.
  for (const near of [element, element.nextElementSibling, element.previousElementSibling]) {
    const boxes = near ? boxesOf(near) : [];
    if (boxes[0]) return boxes;
  }
  return element.parentElement ? standIns(element.parentElement) : [];
};

/** Tells the listener whether the element is on screen: soon, and then at each change. Returns the way to stop. */
export const watchScreen = (element: Element, listener: (onScreen: boolean) => void) => {
  let stopped = false;
  const screen = new IntersectionObserver((entries) => {
    if (!stopped) listener(entries.some((entry) => entry.isIntersecting));
  });
  const observe = () => {
    screen.disconnect();
    for (const box of standIns(element)) screen.observe(box);
  };
  const content = new MutationObserver(observe);
  if (getComputedStyle(element).display === "contents") content.observe(element, { childList: true, subtree: true });
  observe();
  return () => {
    stopped = true;
    screen.disconnect();
    content.disconnect();
  };
};
