// Who the visitor is, and whether they have consented.

import { randomId } from "../ids.js";
import type { Id } from "../types.js";
import type { Settings } from "./client.js";
import { attempt, DAY, forget, load, save, storedNames } from "./storage.js";

const ID = "allocator_id";
const CONSENT = "allocator_consent";
const YEAR = 3e7; // in seconds, as in the server's routes/script.py
const UNRENEWED = "unrenewed";

const read = (name: string) => attempt(() => document.cookie.match(`(?:^|; )${name}=([^;]+)`)?.[1]);

const write = (name: string, value: string, seconds: number, domain = "") =>
  attempt(() => {
    const secure = location.protocol === "https:" ? "secure" : "";
    // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API is asynchronous, and needs HTTPS
    document.cookie = `${name}=${value};max-age=${seconds};path=/;samesite=lax;domain=${domain};${secure}`;
  });

/** A script cannot see which domain a cookie was set for, so every possible one is tried. */
const remove = (name: string) => {
  const labels = location.hostname.split(".");
  for (let from = 0; from <= labels.length; from++) write(name, "", 0, labels.slice(from).join("."));
};

export const createVisitor = (settings: Settings, server: string) => {
  const domain = settings.cookieDomain;
  let ownId: Id | null | undefined = settings.subject;
  let withdrawn = false;
  let departures = 0;

  // An id is no proof of consent: it may be older than the site's banner, or set by its backend.
  const allowed = () => !withdrawn && (!settings.consent || !!read(CONSENT));
  const hasOwnId = () => !!ownId || ownId === 0;
  const subject = () => (allowed() ? ((hasOwnId() ? ownId : read(ID)) ?? null) : null);

  /** Safari soon drops a cookie that a script wrote, but keeps one that the site's own origin sets again. */
  const renew = async () => {
    const id = read(ID);
    if (!id || !allowed() || !load(UNRENEWED)) return;
    const body = JSON.stringify({ domain, secure: location.protocol === "https:" });
    const before = departures;
    const response = await fetch(`${server}v1/cookie`, { method: "POST", body }).catch(() => {});
    if (departures !== before) {
      // The answer has brought back an id that was removed meanwhile.
      if (read(ID) === id) remove(ID);
      ensureCookie();
    } else if (response?.ok) forget(UNRENEWED);
  };

  const ensureCookie = () => {
    if (!allowed() || hasOwnId()) return;
    if (!read(ID)) {
      write(ID, randomId(), YEAR, domain);
      if (new URL(server).origin === location.origin) save(UNRENEWED, { until: Date.now() + 7 * DAY });
      renew();
    }
  };

  const depart = (keep: (name: string) => unknown) => {
    departures++;
    remove(ID);
    for (const name of storedNames()) if (!keep(name)) forget(name);
  };

  renew();
  ensureCookie();

  return {
    allowed,
    subject,
    ensureCookie,
    /** It changes with a logout or a withdrawal, in any tab, and what was asked before may not be recorded. */
    visit: () => (allowed() ? `${departures} ${read(ID)}` : ""),
    identify(id: Id | null) {
      ownId = id;
      ensureCookie();
    },
    logout() {
      ownId = null;
      depart((name) => load(name)?.body);
      ensureCookie();
    },
    consent(...choice: [given?: boolean]) {
      // A banner's choice is undefined until it is made, and that is no consent.
      const given = !choice.length || choice[0];
      withdrawn = !given;
      if (given) {
        write(CONSENT, "1", YEAR, domain);
        ensureCookie();
      } else {
        remove(CONSENT);
        depart(() => false);
      }
    },
  };
};
