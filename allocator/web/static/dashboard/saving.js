// @ts-check
// Saving the form. The server first says what would follow from it, and the operator confirms whatever does.

import { experimentPath, readExperiment, request, writeExperiment } from "./api.js";
import { confirmAction } from "./dialog.js";
import { fill, h } from "./dom.js";
import { explained, isOver, toast } from "./parts.js";
import { restartWarning } from "./repairs.js";

const OUTDATED =
  "Someone else changed this experiment after you opened it, so nothing was saved. Reload to see their version.";

async function dryRun(draft, cosmetic) {
  const response = await request("POST", `v1/dry-run?cosmetic=${cosmetic}`, [draft]).catch((error) => {
    // The form finds a field by its place in one definition, not in a list of them.
    throw new Error(error.message.replace("`$[0]", "`$"));
  });
  const [{ notes = [], error }] = await response.json();
  return { notes, error };
}

async function requireCurrent({ draft, etag }) {
  if ((await readExperiment(draft.key)).etag !== etag) throw new Error(OUTDATED);
}

function leave(key, message) {
  toast(message);
  location.hash = `#/experiments/${key}`;
}

async function write({ draft, etag, creating }, cosmetic) {
  await writeExperiment(draft.key, draft, etag, cosmetic).catch((error) => {
    if (error.status !== 412) throw error;
    throw new Error(creating ? "An experiment with this `key` exists already." : OUTDATED);
  });
  leave(draft.key, creating ? "Created" : "Saved");
}

const logged = (notes) =>
  notes.length > 0 && [h("p.muted", "The log will say:"), h("ul.notes", notes.map((note) => h("li", h("bdi", note))))];

// Edits that cannot be undone, or that may set off at once what cannot.
function cautions({ draft, saved, locked }) {
  const set = (name) => locked && draft[name] && draft[name] !== saved[name];
  const over = isOver(saved.state);
  const texts = [
    locked &&
      draft.variants.length > saved.variants.length &&
      "New subjects get an added variant at once. It can be disabled later, but not removed.",
    !over && set("auto_stop") && "If it has a verdict already, it stops at once, which is final.",
    !over && set("ends_after") && "The time to its end counts from its start. If that is over, it ends at once.",
    saved.state === "stopped" &&
      set("archive_after") &&
      "If that long has passed since the stop, it is archived at once, which erases its record of each subject.",
  ];
  return texts.filter(Boolean).map((text) => h("p.caution", text));
}

function askAboutPayload(form, asTreatment, asCosmetic) {
  const consequences = h("div");
  let cosmetic;

  function option(value, outcome, title, meaning) {
    function onchange() {
      cosmetic = value;
      fill(consequences, logged(outcome.notes));
    }
    const disabled = Boolean(outcome.error);
    const radio = h("input", { type: "radio", name: "change", required: true, disabled, onchange });
    return h("label.option", radio, h("strong", title), h("small", disabled ? explained(outcome.error) : meaning));
  }

  confirmAction({
    title: "What kind of change is this payload?",
    body: [
      h("p.muted", "Either way, the variant's subjects get the new payload at once."),
      option(false, asTreatment, "A new treatment", "Its evidence starts again, and its subjects so far are set aside for good."),
      option(true, asCosmetic, "Cosmetic", "It cannot matter, like a mended typo. The variant keeps its evidence."),
      consequences,
      cautions(form),
    ],
    label: "Save",
    act: () => write(form, cosmetic),
  });
}

function confirmRestart(form) {
  const { draft, saved } = form;
  confirmAction({
    title: `Restart ${draft.key} with these changes?`,
    body: restartWarning(saved),
    label: "Restart",
    danger: true,
    async act() {
      await requireCurrent(form);
      await request("POST", `${experimentPath(draft.key)}/restart`, draft);
      leave(draft.key, "Restarted");
    },
  });
}

// It throws what the form should show beside a field.
export async function saveForm(form) {
  if (form.creating) return write(form);
  await requireCurrent(form);
  const [plain, cosmetic] = await Promise.all([false, true].map((value) => dryRun(form.draft, value)));
  // A dry run's refusal is of an edit, and a restart may change anything.
  if (form.restarting) return confirmRestart(form);
  if (cosmetic.error) throw new Error(cosmetic.error);
  if (JSON.stringify(plain) !== JSON.stringify(cosmetic)) return askAboutPayload(form, plain, cosmetic);
  if (!plain.notes.length && !cautions(form).length) return write(form);
  confirmAction({
    title: "Save these changes?",
    body: [logged(plain.notes), cautions(form)],
    label: "Save",
    act: () => write(form),
  });
}
