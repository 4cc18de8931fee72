// Code to copy into a site, and links that show each variant there.

import { h } from "./dom.js";
import { attributesOf, browserSnippet, detailsOf } from "./browser-snippet.js";
import { cardHead, colourOf, copyButton, swatch, tabs } from "./parts.js";

const SITE = "allocator-site";

// A name may hold anything, even the end of a script, and must stay a string in the code around it.
const quoted = (text) => JSON.stringify(text).replaceAll("<", "\\u003c");
const shell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const python = (value) =>
  typeof value === "object" ? `{${Object.keys(value).map((name) => `${quoted(name)}: None`).join(", ")}}` : quoted(value);

function snippets({ key, experiment }) {
  const server = new URL(".", location.href).href;
  const [control] = experiment.variants.map((variant) => quoted(variant.key));
  const [primary] = experiment.metrics;
  const metric = experiment.metrics.find((one) => one.key === primary.numerator) ?? primary;
  const event = metric.event ?? metric.key;
  const details = detailsOf(metric, key);
  const attributes = attributesOf(experiment);
  const fromBackend = metric.server_only ?? metric.type === "value";
  const curl = (path, body) =>
    `curl ${shell(server + path)} \\\n  -H "Authorization: Bearer $ALLOCATOR_SERVER_TOKEN" \\\n  -d ${shell(JSON.stringify(body))}`;
  const browser = browserSnippet({ server, key, experiment, event, details, fromBackend });
  const filled = attributes ? `attributes = ${python(attributes)}  # Fill in this user's values.\n` : "";
  const named = Object.entries(details).map(([name, value]) => `, ${name}=${python(value)}`);
  return {
    ...(experiment.server_only ? {} : { Browser: browser }),
    Python: `import os
from allocator_client import Client

client = Client(${quoted(server)}, os.environ["ALLOCATOR_SERVER_TOKEN"])
${filled}variant = client.assign(${quoted(key)}, "user-17", default=${control}${attributes ? ", attributes=attributes" : ""}).variant

# Later, when the user does it:
client.track("user-17", ${quoted(event)}${named.join("")})`,
    HTTP: [
      (attributes ? "# Replace each null with this user's value.\n" : "") +
        curl("v1/assign", { experiment: key, subject: "user-17", attributes }),
      curl("v1/events", { subject: "user-17", event, ...details }),
    ].join("\n\n"),
  };
}

export function install(view) {
  const all = snippets(view);
  const language = view.language in all ? view.language : Object.keys(all)[0];
  const options = Object.keys(all).map((name) => [name, name]);
  return [
    cardHead(
      "Add it to your site",
      "Ask which variant to show, then report what the visitor did.",
      tabs("Language", options, language, (chosen) => view.set({ language: chosen })),
    ),
    h(".snippet", h("pre", { tabindex: 0 }, all[language]), copyButton(all[language], "pre")),
  ];
}

function siteUrl(text) {
  const scheme = /^(localhost|127\.0\.0\.1)\b/.test(text) ? "http" : "https";
  const url = URL.parse(text.includes("://") ? text : `${scheme}://${text}`);
  return /^https?:$/.test(url?.protocol) ? url : null;
}

export function previews({ key, keys, previewKey, experiment, set }) {
  if (experiment.server_only) {
    return cardHead(
      "Preview",
      "Only your backend assigns this experiment. To see a variant, have it send “force”.",
    );
  }
  const site = localStorage.getItem(SITE) ?? "";

  function oninput(event) {
    localStorage.setItem(SITE, event.target.value);
    set({});
  }

  function row(variant, at) {
    const url = siteUrl(site.trim());
    url?.searchParams.set("allocator", `${key}:${variant}`);
    url?.searchParams.set("allocator_key", previewKey);
    const link = url && h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, "Open preview");
    return h("li", swatch(colourOf(at), variant), link);
  }

  return [
    cardHead("Preview", "See each variant on your own site. A preview counts for nothing."),
    h(
      "label.field",
      h("span", "A page of your site"),
      h("input", { type: "url", value: site, placeholder: "https://example.com/checkout", oninput }),
    ),
    h("ul.log.scrolling", keys.map(row)),
  ];
}
