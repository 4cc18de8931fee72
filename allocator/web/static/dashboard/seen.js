// @ts-check
// The events and properties that the journal has seen, to suggest in a field. Each is asked for when first needed.

import { get } from "./api.js";

export function seenEvents(journal) {
  const answers = new Map();

  // Suggestions are a convenience: without an answer the field still works, and its next focus asks again.
  function ask(query) {
    if (!journal) return Promise.resolve([]);
    function forget() {
      answers.delete(query);
      return [];
    }
    if (!answers.has(query)) answers.set(query, get(`v1/events/seen?${query}`).catch(forget));
    return answers.get(query);
  }

  const propertiesOf = async (event) => (event && (await ask(`${new URLSearchParams({ event })}`))[0]?.properties) || [];
  return {
    events: async () => (await ask("")).map(({ event }) => event),
    properties: async (event) => (await propertiesOf(event)).map(({ name }) => name),
    examples: async (event, property) => (await propertiesOf(event)).find(({ name }) => name === property)?.examples ?? [],
  };
}
