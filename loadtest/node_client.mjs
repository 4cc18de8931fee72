// Prints the microseconds of this process's CPU that a call takes, for each way of getting a variant.
import { GrowthBookClient } from "@growthbook/growthbook";
import { Client } from "ab-allocator/node";

const { SERVER: server, TOKEN: token, RUNNING: running, SHIPPED: shipped, SECONDS, ROUNDS } = process.env;
const subjects = Array.from({ length: 1000 }, () => crypto.randomUUID());
const plain = new Client({ server, token, timeout: 30_000 });
const caching = new Client({ server, token, timeout: 30_000, cache: true });

const variations = ["control", "green"];
const rule = { key: running, variations, hashAttribute: "id", hashVersion: 2 };
const features = { [running]: { defaultValue: "control", rules: [rule] }, [shipped]: { defaultValue: "green" } };
const growthbook = new GrowthBookClient().initSync({ payload: { features } });

async function byFetch(subject) {
  const body = JSON.stringify({ experiment: running, subject });
  const headers = { authorization: `Bearer ${token}` };
  return (await fetch(`${server}/v1/assign`, { method: "POST", headers, body })).json();
}

const feature = (key) => (id) => ({ variant: growthbook.evalFeature(key, { attributes: { id } }).value });

// Each has the number of calls between two turns of the event loop, which the cache needs for its polls.
const WAYS = {
  "Plain `fetch`": [byFetch, 10],
  "`assign`": [(subject) => plain.assign(running, subject), 10],
  "`assign` with the cache, a returning subject": [(subject) => caching.assign(running, subject), 1000],
  "`assign` with the cache, a shipped winner": [(subject) => caching.assign(shipped, subject), 1000],
  "GrowthBook's `evalFeature`, an experiment": [feature(running), 1000],
  "GrowthBook's `evalFeature`, a fixed value": [feature(shipped), 1000],
};

async function microseconds(call, step) {
  const end = performance.now() + SECONDS * 1000;
  const before = process.cpuUsage();
  let calls = 0;
  while (performance.now() < end) {
    for (let i = 0; i < step; i++) {
      const result = call(subjects[calls++ % subjects.length]);
      // GrowthBook's answer is no promise, and is not charged for one.
      const { variant } = result instanceof Promise ? await result : result;
      if (!variations.includes(variant)) throw new Error(`the answer was ${variant}`);
    }
    await new Promise(setImmediate);
  }
  const { user, system } = process.cpuUsage(before);
  return (user + system) / calls;
}

// The cache keeps nothing until its first poll has been answered.
while (!Object.isFrozen(await caching.assign(shipped, subjects[0])));
await Promise.all(subjects.map((subject) => caching.assign(running, subject)));

const costs = Object.fromEntries(Object.keys(WAYS).map((name) => [name, []]));
for (let round = -1; round < ROUNDS; round++) {
  for (const [name, way] of Object.entries(WAYS)) {
    const cost = await microseconds(...way);
    if (round >= 0) costs[name].push(cost); // the first round only warms the compiler
  }
}
console.log(JSON.stringify({ subjects: subjects.length, costs }));
