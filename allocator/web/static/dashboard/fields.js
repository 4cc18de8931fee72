// Inputs that write straight into the document being edited, and only when the operator changes them.
// So whatever has no input, or is left alone, is saved exactly as it was read.

import { parseExactly } from "./api.js";
import { fill, h } from "./dom.js";
import { UNITS } from "./format.js";
import { select } from "./parts.js";

const ISO = /^P(?:([\d.]+)W)?(?:([\d.]+)D)?(?:T(?:([\d.]+)H)?(?:([\d.]+)M)?(?:([\d.]+)S)?)?$/i;
const WRITTEN = { day: "P#D", hour: "PT#H", minute: "PT#M", second: "PT#S" };

// Text that is not JSON yet, by object and field, so that it outlives the redrawing of its section.
const unfinished = new WeakMap();
let ids = 0;

function seconds(duration) {
  const parts = ISO.exec(duration)?.slice(1) ?? [];
  return [7 * UNITS.day, ...Object.values(UNITS)].reduce(
    (sum, length, at) => sum + length * (parts[at] ?? 0),
    0,
  );
}

export const spelling = (value) => String(value?.rawJSON ?? value ?? "");

// As a datetime-local input has it: in this browser's time zone.
function localTime(time) {
  const date = new Date(time);
  return new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 19);
}

// `suggest` gives texts to choose from, and is asked when the input gets the focus.
function suggestions(input, suggest) {
  const list = h("datalist", { id: `${input.id}-list` });
  input.setAttribute("list", list.id);
  input.onfocus = async () => fill(list, [...new Set(await suggest())].map((value) => h("option", { value })));
  return list;
}

// `path` is where the object is in the document, as the server's errors spell it.
export function fieldsOf(object, path, { disabled: allDisabled = false } = {}) {
  // `read` gives the control's value, or undefined for none.
  function field(name, label, control, read, { help, disabled = allDisabled, afterwards, wide, suggest, ...attributes }) {
    const inputs = control.matches("div") ? [...control.children] : [control];
    const id = `field-${++ids}`;
    inputs[0].id = id;
    inputs[0].setAttribute("aria-describedby", `${id}-help ${id}-error`);
    for (const [key, value] of Object.entries(attributes)) inputs[0].setAttribute(key, value);
    for (const input of inputs) input.disabled = disabled;
    control.addEventListener("input", () => {
      const value = read();
      if (value === undefined) delete object[name];
      else object[name] = value;
      afterwards?.();
    });
    const ticked = control.type === "checkbox";
    return h(
      `.field${ticked ? ".tick" : ""}${wide ? ".wide" : ""}`,
      { "data-path": path ? `${path}.${name}` : name },
      ticked && control,
      h("label", { for: id }, label),
      !ticked && control,
      suggest && suggestions(control, suggest),
      help && h("small", { id: `${id}-help` }, help),
      h("p.error", { id: `${id}-error` }),
    );
  }

  function numeric(scale) {
    // Only scaling adds the noise that rounding takes away.
    const tidy = (value) => (scale === 1 ? value : +value.toPrecision(13));
    return (name, label, options = {}) => {
      const value = object[name] == null ? "" : tidy(scale * object[name]);
      const input = h("input", { type: "number", step: "any", value });
      return field(
        name,
        label,
        input,
        () => (input.value ? tidy(input.value / scale) : undefined),
        options,
      );
    };
  }

  return {
    number: numeric(1),
    percent: (name, label, options) => numeric(100)(name, `${label} (%)`, { min: 0, ...options }),

    text(name, label, { lines, ...options } = {}) {
      const input = lines
        ? h("textarea", { rows: lines })
        : h("input", { autocomplete: "off", autocapitalize: "off" });
      input.value = spelling(object[name]);
      input.dir = "auto";
      return field(name, label, input, () => input.value.trim() || undefined, options);
    },

    list(name, label, options = {}) {
      const input = h("textarea", { rows: 2, autocapitalize: "off", spellcheck: "false" });
      input.value = (object[name] ?? []).map(spelling).join("\n");
      function read() {
        const values = input.value.split("\n").map((line) => line.trim()).filter(Boolean);
        return values.length ? values : undefined;
      }
      return field(name, label, input, read, options);
    },

    moment(name, label, { future, ...options } = {}) {
      const value = object[name] ? localTime(object[name]) : "";
      const input = h("input", { type: "datetime-local", step: 1, value, max: "9998-01-01T00:00" });
      if (future) input.min = localTime(Date.now());
      const help = `In your time zone, ${Intl.DateTimeFormat().resolvedOptions().timeZone}.`;
      return field(name, label, input, () => new Date(input.value).toJSON() ?? undefined, { help, ...options });
    },

    tick(name, label, options = {}) {
      const input = h("input", { type: "checkbox", checked: Boolean(object[name]) });
      return field(name, label, input, () => input.checked, options);
    },

    choice(name, label, choices, options = {}) {
      const input = select(choices, object[name], () => {});
      return field(name, label, input, () => choices[input.selectedIndex][0], options);
    },

    duration(name, label, options = {}) {
      const total = seconds(object[name] ?? "");
      const fitting = Object.keys(UNITS).find((unit) => total % UNITS[unit] === 0) ?? "second";
      const amount = h("input", { type: "number", step: "any", min: 0, value: object[name] ? total / UNITS[fitting] : "" });
      const units = Object.keys(UNITS);
      const unit = select(
        units.map((one) => [one, `${one}s`]),
        fitting,
        () => {},
        { "aria-label": `${label}, unit` },
      );
      const read = () =>
        amount.value ? WRITTEN[units[unit.selectedIndex]].replace("#", +amount.value) : undefined;
      return field(name, label, h(".joined", amount, unit), read, options);
    },

    json(name, label, { lines = 1, ...options } = {}) {
      if (!unfinished.has(object)) unfinished.set(object, {});
      const typed = unfinished.get(object);
      const input = h("textarea.code", { rows: lines, spellcheck: "false" });
      input.value =
        typed[name] ?? (object[name] == null ? "" : JSON.stringify(object[name], null, lines > 1 ? 2 : 0));

      function read() {
        input.setCustomValidity("");
        delete typed[name];
        try {
          return input.value.trim() ? parseExactly(input.value) : undefined;
        } catch {
          input.setCustomValidity(
            'This is not JSON. Text and names go in double quotes, as in {"colour": "green"}.',
          );
          typed[name] = input.value;
          return object[name];
        }
      }

      if (name in typed) read();
      return field(name, label, input, read, options);
    },
  };
}
