// The types of allocator.js, which defines the global `allocator`.

declare namespace Allocator {
  type Reason =
    | "assigned"
    | "excluded"
    | "paused"
    | "stopped"
    | "forced"
    | "bot"
    | "preview"
    /** No answer in time: this is the last variant that this browser got. */
    | "cached"
    /** No answer in time, and no last variant. */
    | "unavailable"
    /** No consent yet, or the cookie is blocked. */
    | "anonymous"
    | "unknown_experiment"
    /** The console has the server's reason. */
    | "refused";

  interface AssignOptions {
    /** The variant to give when there is no answer. */
    default?: string;
    /** For targeting and segments, over those of `data-attributes`. */
    attributes?: Record<string, string | number | boolean | null>;
    /** In milliseconds; else `data-timeout`, else 1000. */
    timeout?: number;
  }

  interface Assignment<Payload = unknown> {
    experiment: string;
    /** Null when there is neither an answer nor a default. */
    variant: string | null;
    payload: Payload | null;
    reason: Reason;
  }

  interface Preview<Payload = unknown> extends Assignment<Payload> {
    /** Enrols the visitor in this variant. Call it for the control too. */
    seen(): void;
  }

  interface TrackOptions {
    value?: number;
    /** An event counts once for each id. Random unless given. */
    id?: string | number;
    /** Count it in this experiment alone. */
    experiment?: string;
  }

  interface Script {
    /** Gives the visitor's variant and enrols them in it. A failure gives the last variant or the default. */
    assign<Payload = unknown>(experiment: string, options?: AssignOptions): Promise<Assignment<Payload>>;
    /** As `assign`, but enrols nobody until `seen` is called. */
    preview<Payload = unknown>(experiment: string, options?: AssignOptions): Promise<Preview<Payload>>;
    /** Records an event, even if the page is about to close. */
    track(event: string, options?: TrackOptions): void;
    /** Sets the cookie; or, given false, removes it and all that the script has stored. */
    consent(given?: boolean): void;
    /** Uses the site's own id from now on; or, given null, the cookie's. */
    identify(id: string | number | null): void;
    /** The id in use, if there is one. */
    subject(): string | number | null;
  }
}

declare var allocator: Allocator.Script;
