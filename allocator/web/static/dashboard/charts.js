// The grid of charts. Plotly loads when first needed, and a chart is drawn only while it is in sight.

import { h, patch } from "./dom.js";
import { swatch } from "./parts.js";
import { cssColour, draw } from "./plot.js";

let loading;
let turns = Promise.resolve();

// One chart at a time. After an update comes a rest as long as it took, so a slow device stays responsive.
function inTurn(work, rest) {
  turns = turns.then(async () => {
    const began = performance.now();
    await work().catch(reportError);
    await new Promise((resolve) => setTimeout(resolve, rest ? performance.now() - began : 0));
  });
}

function plotly() {
  loading ??= new Promise((onload, onerror) => {
    document.head.append(h("script", { src: "dashboard/plotly.min.js", onload, onerror }));
  }).then(
    () => true,
    () => (loading = null), // the next update tries again
  );
  return loading;
}

function chartCard(name, signal) {
  const [head, plot, foot] = [h("header"), h(".plot", { role: "img" }), h("footer")];
  const reset = h("button.small.reset", { hidden: true, onclick: resetZoom }, "Reset zoom");
  const element = h("figure.card.chart", { "data-chart": name }, head, h(".frame", plot, reset), foot);
  let figure, drawn, inSight, dragging, queued;

  function resetZoom() {
    reset.hidden = true;
    drawn = null;
    Plotly.purge(plot);
    redraw();
  }

  async function redraw() {
    if (!figure || figure === drawn || !inSight || !(await plotly()) || queued) return;
    queued = true;
    inTurn(paint, drawn);
  }

  async function paint() {
    queued = false;
    // Drawing in the middle of a drag would drop it.
    if (!figure || figure === drawn || dragging || signal.aborted) return;
    const [first, sameView] = [!drawn, drawn?.layout.uirevision === figure.layout.uirevision];
    if (!sameView) reset.hidden = true;
    await draw(plot, (drawn = figure));
    if (!first) return;
    plot.on("plotly_relayout", (changed) => {
      const names = Object.keys(changed).join();
      if (names.includes("range")) reset.hidden = !names.includes("range[");
    });
  }

  function drag(now) {
    dragging = now;
    setTimeout(redraw); // after Plotly has had the same event
  }

  const watcher = new IntersectionObserver(
    (entries) => {
      inSight = entries.at(-1).isIntersecting;
      redraw();
    },
    { rootMargin: "300px" },
  );
  watcher.observe(element);
  plot.onpointerdown = () => drag(true);
  for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => drag(false), { signal });
  addEventListener("themechange", () => update(figure && { ...figure }), { signal });
  signal.addEventListener("abort", () => {
    watcher.disconnect();
    if (drawn) Plotly.purge(plot);
  });

  function update(next) {
    figure = next;
    element.classList.toggle("blank", !figure);
    redraw();
  }

  function show(chart) {
    patch(head, h("h3", chart.title), h("p.muted", chart.explanation));
    patch(
      foot,
      chart.legend.length > 0 &&
        h(
          ".legend",
          chart.legend.map(([text, colour]) => swatch(cssColour(colour), text)),
        ),
      chart.caption && h("p", chart.caption),
    );
    plot.ariaLabel = `${chart.title}. ${chart.caption}`;
    update(chart.figure);
  }

  return { element, show };
}

export function chartGrid(signal) {
  const element = h(".charts");
  const cards = {};
  return {
    element,
    // Dims the charts, which are of the choice before, until the next ones come.
    expire: () => (element.ariaBusy = "true"),
    show(charts) {
      element.ariaBusy = "false";
      for (const [name, chart] of Object.entries(charts)) {
        if (!cards[name]) element.append((cards[name] = chartCard(name, signal)).element);
        cards[name].show(chart);
      }
    },
  };
}
