// Follows plot.js in one module. It shows the chosen comparison, and draws its charts.

const charts = JSON.parse(document.getElementById("charts").textContent);
const [metric, pair] = ["metric", "pair"].map((id) => document.getElementById(id));
const panels = [...document.querySelectorAll(".readings")];
const grid = document.querySelector(".charts");

function element(name, className, ...children) {
  const made = Object.assign(document.createElement(name), { className });
  made.append(...children);
  return made;
}

function legendEntry([name, colour]) {
  const swatch = element("i", "swatch");
  swatch.style.background = cssColour(colour);
  return element("span", "named", swatch, element("bdi", "", name));
}

function card({ title, explanation, caption, legend }) {
  const plot = Object.assign(element("div", "plot"), { role: "img", ariaLabel: `${title}. ${caption}` });
  const head = element("header", "", element("h3", "", title), element("p", "muted", explanation));
  const foot = element("footer", "", element("div", "legend", ...legend.map(legendEntry)), element("p", "", caption));
  return element("figure", "card chart", head, plot, foot);
}

function show(wanted) {
  const offered = panels.filter((panel) => panel.dataset.metric === metric.value);
  const chosen = offered.find((panel) => panel.dataset.pair === wanted) ?? offered[0];
  pair.replaceChildren(...offered.map(({ dataset }) => new Option(dataset.label, dataset.pair)));
  pair.value = chosen.dataset.pair;
  for (const panel of panels) panel.hidden = panel !== chosen;

  const shown = JSON.parse(chosen.dataset.charts).map((number) => charts[number]);
  grid.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
  grid.replaceChildren(...shown.map(card));
  grid.querySelectorAll(".plot").forEach((plot, at) => draw(plot, shown[at].figure));
}

const again = () => show(pair.value);
metric.onchange = pair.onchange = matchMedia("(prefers-color-scheme: dark)").onchange = again;
// Paper is white and narrower, and a chart keeps the colours and width that it was drawn with.
matchMedia("print").onchange = again;
show(panels.find((panel) => !panel.hidden).dataset.pair);
