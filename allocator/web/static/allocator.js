// Allocator's browser script. The manual is docs/browser.md; the types are in allocator.d.ts.
(() => {
  if (window.allocator?.assign) return;
  const { src, dataset: settings } = document.currentScript;
  const server = settings.server?.replace(/\/?$/, "/") ?? new URL(".", src);
  const DAY = 864e5;
  const warn = (message) => console.warn("Allocator:", message);
  const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
  // Cookies and storage throw where they are blocked.
  const attempt = (action) => {
    try {
      return action();
    } catch {}
  };

  const pageAttributes = attempt(() => JSON.parse(settings.attributes ?? "{}")) ?? warn("data-attributes is not JSON");

  // What localStorage refuses lasts as long as the page.
  const memory = {};
  const save = (name, item) => {
    try {
      localStorage["allocator:" + name] = JSON.stringify(item);
    } catch {
      memory[name] = item;
    }
  };
  const forget = (name) => {
    delete memory[name];
    attempt(() => delete localStorage["allocator:" + name]);
  };
  const stored = () => {
    const items = {};
    for (const name of attempt(() => Object.keys(localStorage)) ?? [])
      if (name.startsWith("allocator:")) attempt(() => (items[name.slice(10)] = JSON.parse(localStorage[name])));
    return { ...items, ...memory };
  };

  let siteId = settings.subject;
  let needsConsent = "consent" in settings;
  const cookie = () => attempt(() => document.cookie.match(/(?:^|; )allocator_id=([^;]+)/)[1]);
  const setCookie = (id, age) =>
    attempt(() => {
      const secure = location.protocol == "https:" ? "secure" : "";
      document.cookie = `allocator_id=${id};max-age=${age};path=/;samesite=lax;domain=${settings.cookieDomain ?? ""};${secure}`;
    });
  // Where consent is needed, the cookie is also the record of it.
  const subject = () => (needsConsent && !cookie() ? null : siteId || cookie() || null);
  const consent = (given = true) => {
    if (given) return void (cookie() || setCookie(randomId(), 3e7));
    needsConsent = true;
    setCookie("", 0);
    Object.keys(stored()).forEach(forget);
  };
  if (!needsConsent && !siteId) consent();

  // A preview link holds for its tab, where nothing is recorded.
  let link = new URLSearchParams(location.search);
  attempt(() => {
    if (!link.has("allocator")) link = new URLSearchParams(sessionStorage.allocator);
    else if (subject()) sessionStorage.allocator = link;
  });
  const [, forced, force] = link.get("allocator")?.match(/(.+?):(.+)/) ?? [];
  if (forced) warn("this tab is a preview, and records nothing. To end it: ?allocator=");

  // A text/plain body needs no preflight. Gives nothing if the request is worth another try.
  const post = async (path, body, keepalive) => {
    try {
      const signal = AbortSignal.timeout(1e4);
      const response = await fetch(server + path, { method: "POST", body: JSON.stringify(body), keepalive, signal });
      const answer = await response.json();
      if (response.ok) return answer;
      warn(answer.detail);
      if (![408, 429].includes(response.status) && response.status < 500)
        return { reason: response.status == 404 ? "unknown_experiment" : "refused" };
    } catch {}
  };

  // The outbox: events and assignments stay in storage until the server has acknowledged them.
  const sending = new Set();
  const held = new Set();
  let pause = 500;
  let retry;
  const outbox = () => Object.entries(stored()).filter(([, item]) => item?.body);
  const flush = () => {
    if (!subject()) return;
    for (const [name, item] of Object.entries(stored())) if (!(item?.until > Date.now())) forget(name);
    const items = outbox();
    const assignments = items.map(([, item]) => item.body).filter((body) => !("event" in body)).slice(-100);
    items.forEach(async ([name, { body }]) => {
      if (sending.has(name) || held.has(name)) return;
      sending.add(name);
      // An event carries the assignments not yet acknowledged, so it cannot overtake them.
      const answer = await (!("event" in body)
        ? post("v1/assign", body, true)
        : assignments.length
          ? post("v1/beacon", { assignments, event: body }, true)
          : post("v1/events", body, true));
      sending.delete(name);
      if (answer) {
        forget(name);
        pause = 500;
      } else
        retry ??= setTimeout(() => {
          retry = null;
          pause = Math.min(2 * pause, 6e4);
          flush();
        }, pause * (1 + Math.random()));
    });
  };
  const send = (name, body) => {
    if (document.prerendering) return document.addEventListener("prerenderingchange", () => send(name, body));
    if (forced || !subject()) return;
    if ("event" in body && outbox().length >= 250) return warn("too many events are waiting");
    save(name, { body, until: Date.now() + DAY });
    flush();
  };

  // Asking enrols nobody, so an answer that comes too late to be shown is not counted.
  const preview = async (experiment, options = {}) => {
    const id = subject();
    const name = `${id}:${experiment}`;
    const attributes = { ...pageAttributes, ...options.attributes };
    const request = { experiment, subject: id ?? "preview", attributes };
    const remember = (last) => subject() && !forced && save("last:" + name, { last, until: Date.now() + 30 * DAY });
    const lastShown = () => stored()["last:" + name]?.last;
    const ask = async () => {
      const more = experiment == forced ? { force, preview_key: link.get("allocator_key") } : {};
      // A variant that was shown but is not recorded yet must not change with a bandit's weights.
      const { epoch } = stored()["seen:" + name]?.body ?? {};
      const answer = await post("v1/assign", { ...request, ...more, epoch, record: false });
      // The server does not say who is enrolled, but a variant that was shown here before can be kept.
      if (answer && (answer.reason != "preview" || answer.variant == lastShown()?.variant)) remember(answer);
      return answer;
    };
    const late = new Promise((resolve) => setTimeout(resolve, options.timeout ?? settings.timeout ?? 1000));
    let answer = id || experiment == forced ? await Promise.race([ask(), late]) : { reason: "anonymous" };
    const last = lastShown();
    answer ??= last?.variant ? { ...last, reason: "cached" } : { reason: "unavailable" };
    const { variant = options.default ?? null, payload = null, reason, epoch } = answer;
    let unseen = reason == "preview";
    const seen = () => {
      if (!unseen) return;
      unseen = false;
      remember(answer);
      send("seen:" + name, { ...request, epoch });
    };
    return { experiment, variant, payload, reason, seen };
  };

  let assigning;
  const assign = (experiment, options) => {
    const assigned = preview(experiment, options).then(({ seen, ...answer }) => {
      seen();
      return answer.reason == "preview" ? { ...answer, reason: "assigned" } : answer;
    });
    assigning = Promise.allSettled([assigning, assigned]).then(() => {});
    return assigned;
  };

  // The server drops these ids (model/ids.py), and a retry without one would count twice.
  const NO_ID =
    /^[\s\0\u200b"'`<>()[\]{}#]*(|undef(ined)?|null(ptr)?|none|nil|nothing|missing|false|na[nt]?|n\/a|\\n|object (object|undefined|null|promise)|no value|%![sd]\((\*string=)?<nil|optional(\.empty|\(nil)|0{8}(-0000){3}-0{12}|0{24}|0{32}|anonymous(user)?|guest|unknown|not set)[\s\0\u200b"'`<>()[\]{}#]*$/i;

  // An event waits for the assignments asked for before it, unless the page is leaving.
  const track = (event, options) => {
    const name = randomId();
    held.add(name);
    send(name, { ...options, event, subject: subject(), id: NO_ID.test(options?.id) ? name : options.id });
    Promise.resolve(assigning).then(() => held.delete(name) && flush());
  };

  // Markup. The observer runs before the browser paints, so nothing flickers.
  const previews = {};
  const answers = new WeakMap();
  const written = new WeakMap();
  const owner = (element) => element.closest("[data-allocator]");
  let parsed = document.readyState != "loading";
  const onScreen = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) if (isIntersecting) answers.get(target)?.seen?.();
  });
  const start = async (element, experiment) => {
    answers.set(element, { experiment });
    element.style.visibility = "hidden";
    const answer = await (previews[`${subject()}:${experiment}`] ??= preview(experiment));
    if (element.dataset.allocator != experiment) return;
    answers.set(element, answer);
    render();
    element.dataset.allocatorVariant = answer.variant ?? "";
    element.style.visibility = "";
    onScreen.unobserve(element);
    onScreen.observe(element);
  };
  const render = () => {
    for (const element of document.querySelectorAll("[data-allocator],[data-allocator-text]")) {
      const { allocator: experiment, allocatorText: field } = element.dataset;
      if (experiment && answers.get(element)?.experiment != experiment) start(element, experiment);
      const { payload } = answers.get(owner(element)) ?? {};
      const text = field ? payload?.[field] : payload;
      if (typeof text != "string" || written.get(element) === text) continue;
      if (element.textContent != text) element.textContent = text;
      // Until then, the parser may append the rest of the original.
      if (parsed) written.set(element, text);
    }
  };
  const clicked = (click) => {
    const element = click.target.closest?.("[data-allocator-click]");
    if (!element || click.button > 1) return;
    const answer = answers.get(owner(element));
    answer?.seen?.();
    track(element.dataset.allocatorClick, { experiment: answer?.experiment });
  };

  new MutationObserver(render).observe(document, { childList: true, subtree: true, attributeFilter: ["data-allocator"] });
  addEventListener("DOMContentLoaded", () => render((parsed = true)));
  addEventListener("click", clicked, true);
  addEventListener("auxclick", clicked, true);
  addEventListener("pageshow", flush);
  addEventListener("pagehide", () => flush(held.clear()));
  flush();
  render();

  window.allocator = { assign, preview, track, consent, subject, identify: (id) => void (siteId = id) };
})();
