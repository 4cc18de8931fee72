// Sticky, counted assignment as a GrowthBook user would serve it from Node.
const cluster = require("node:cluster");
const { GrowthBookClient, RedisStickyBucketService } = require("@growthbook/growthbook");
const Fastify = require("fastify");
const Redis = require("ioredis");

const [port, processes, redisSocket, key] = process.argv.slice(2);

function serve() {
  const redis = new Redis({ path: redisSocket, enableAutoPipelining: true });
  const buckets = new RedisStickyBucketService({ redis });
  const variations = ["control", "green"];
  const rule = { key, variations, meta: variations.map((key) => ({ key })), hashAttribute: "id", hashVersion: 2 };
  const features = { [key]: { defaultValue: "control", rules: [rule] } };
  const growthbook = new GrowthBookClient().initSync({ payload: { features } });

  const text = { type: "string" };
  const answer = { type: "object", properties: { experiment: text, variant: text, reason: text } };
  const app = Fastify();
  app.post("/v1/assign", { schema: { response: { 200: answer } } }, async (request, reply) => {
    const { experiment, subject } = request.body;
    const user = await growthbook.applyStickyBuckets({ attributes: { id: subject } }, buckets);
    const { value, experimentResult } = growthbook.evalFeature(experiment, user);
    const returning = experimentResult.stickyBucketUsed;
    // The SDK has just queued the sticky bucket's SET, so this one wait makes both durable.
    if (!returning) await redis.hincrby(`exposures:${experiment}`, value, 1);
    reply.header("access-control-allow-origin", "*");
    return { experiment, variant: value, reason: returning ? "returning" : "assigned" };
  });
  app.listen({ host: "127.0.0.1", port: Number(port) }).then(() => console.log("Listening"));
}

if (cluster.isPrimary && processes > 1) {
  for (let i = 0; i < processes; i++) cluster.fork();
} else {
  serve();
}
