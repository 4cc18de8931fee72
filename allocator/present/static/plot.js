// Draws a figure from allocator.present.charts in the page's colours. It needs Plotly and theme.css only.

const CONFIG = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "autosize" };

// A figure names a colour as "--variant-1", or with an opacity as "--variant-1/0.2".
// A legend may add the length of its line's dashes, as in "--variant-1/1/7". Gives a CSS background.
export function cssColour(name) {
  const [variable, opacity = 1, dash] = name.split("/");
  const colour = `color-mix(in srgb, var(${variable}) ${100 * opacity}%, transparent)`;
  return dash ? `repeating-linear-gradient(90deg, ${colour} 0 ${dash}px, transparent 0 ${+dash + 3}px)` : colour;
}

function themed(figure, element) {
  const found = new Map();
  const resolve = (name) => {
    const [variable, opacity = 1] = name.split("/");
    if (!found.has(variable)) {
      element.style.color = `var(${variable})`;
      found.set(variable, getComputedStyle(element).color.slice("rgb(".length, -1));
    }
    return `rgba(${found.get(variable)}, ${opacity})`;
  };
  return JSON.parse(JSON.stringify(figure), (key, value) => (key.endsWith("color") ? resolve(value) : value));
}

// Call it again with new data, or when the theme changes: the reader's zoom stays.
export function draw(element, figure) {
  const { data, layout } = themed(figure, element);
  layout.font.family = layout.hoverlabel.font.family = getComputedStyle(element).fontFamily;
  // On a touch screen, a drag must scroll the page.
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false;
  return Plotly.react(element, data, layout, CONFIG);
}
