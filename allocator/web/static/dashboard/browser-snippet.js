// @ts-check
// The markup that puts an experiment on a page. Pasted as it is, it neither flickers nor waits for the server.

import { LOADER } from "./loader.js";

// A name may hold anything, and must stay text in an attribute or a comment.
const escaped = (text, quote = '"') =>
  text.replace(/[&<>"']/g, (mark) => ("&<>".includes(mark) || mark === quote ? `&#${mark.charCodeAt(0)};` : mark));

function testedBy(rule) {
  if (!rule) return [];
  return rule.attribute ? [rule.attribute] : (rule.all ?? rule.any ?? [rule.not]).flatMap(testedBy);
}

const blanks = (names) => (names.length ? Object.fromEntries(names.map((name) => [name, null])) : undefined);

/** The attributes that targeting and segments need, each with no value yet; undefined if there are none. */
export function attributesOf({ targeting, segments = [] }) {
  return blanks([...testedBy(targeting), ...segments.map((segment) => segment.key ?? segment)]);
}

/** What an event must carry, besides its name, for this metric to count it. */
export function detailsOf({ type, scope, where }, key) {
  return {
    ...(["value", "mean", "quantile"].includes(type) && { value: 49.9 }),
    ...(scope === "experiment" && { experiment: key }),
    ...(where && { properties: blanks(testedBy(where)) }),
  };
}

function tags(server, experiment) {
  const attributes = attributesOf(experiment);
  const without = experiment.targeting ? "targeting cannot admit them" : "they are in no segment";
  const note = attributes ? ` Replace each null with the visitor's value, or ${without}.` : "";
  const given = attributes ? ` data-attributes='${escaped(JSON.stringify(attributes), "'")}'` : "";
  return `<!-- In <head>, once on every page, for all experiments.${note} -->
<script async src="${escaped(server)}allocator.js"${given}></script>
<script>${LOADER}</script>`;
}

function branches(key, { variants }) {
  const lines = variants.map(({ key: variant }, index) => {
    const name = escaped(variant);
    return `  <div data-allocator-show="${name}"${index ? " hidden" : ""}>What ${name} shows</div>`;
  });
  return `<!-- Where the variants differ. A visitor is enrolled when this comes on screen. -->
<div data-allocator="${escaped(key)}">
${lines.join("\n")}
</div>`;
}

function goal({ event, details, fromBackend }) {
  const name = escaped(event);
  if (fromBackend) return `<!-- Your backend sends "${name}", under the id in the cookie allocator_id: see Python or HTTP. -->`;
  const call = escaped(`allocator.track(${JSON.stringify(event)}, ${JSON.stringify(details)})`, "'");
  return `<!-- When the visitor does it.${details.properties ? " Replace each null with the event's value." : ""} -->
<button id="goal" ${Object.keys(details).length ? `onclick='${call}'` : `data-allocator-click="${name}"`}>Go</button>`;
}

export function browserSnippet({ server, key, experiment, event, details, fromBackend }) {
  return [tags(server, experiment), branches(key, experiment), goal({ event, details, fromBackend })].join("\n\n");
}
