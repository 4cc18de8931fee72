import { warn, worthRetrying } from "../wire.js";

/** The server's answer, or the status of its refusal. */
export type Reply<Body> = { body?: Body; refusal?: number };

/** Gives nothing if the request is worth another try. A text/plain body needs no preflight. */
export const post = async <Body>(url: string, sent: unknown, keepalive?: boolean) => {
  try {
    const signal = AbortSignal.timeout(10_000);
    const response = await fetch(url, { method: "POST", body: JSON.stringify(sent), keepalive, signal });
    const body = await response.json();
    if (response.ok) return { body } as Reply<Body>;
    warn(body.detail);
    if (!worthRetrying(response.status)) return { refusal: response.status } as Reply<Body>;
  } catch {}
  return undefined;
};
