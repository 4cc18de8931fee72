// Built from Allocator's clients/js by `npm run build`. Do not edit.

declare namespace Allocator {
  type Id = string | number;
  type Scalar = string | number | boolean | null;
  type Attributes = Record<string, Scalar | Scalar[]>;

  type Reason =
    | "assigned"
    /** Said only to a backend with a token. */
    | "returning"
    | "excluded"
    | "paused"
    | "stopped"
    /** The subject's variant was disabled, so this is the control. */
    | "disabled"
    | "forced"
    | "bot"
    | "preview"
    /** No answer in time: this is the last variant that this browser got. */
    | "cached"
    /** No answer in time, and no last variant. */
    | "unavailable"
    /** No id: there is no consent yet, or the cookie is blocked. */
    | "anonymous"
    | "unknown_experiment"
    /** The console has the server's reason. */
    | "refused";

  interface AssignOptions {
    /** The variant to give when there is no answer. */
    default?: string;
    /** For targeting and segments, over those of the page. */
    attributes?: Attributes;
    /** In milliseconds; else the page's, else 1000. */
    timeout?: number;
    /** Whom to randomise in place of the visitor, such as an account. Null or undefined gets the default. */
    subject?: Id | null;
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
    /** Enrols the visitor, and sends an event to this experiment alone. On a default it does nothing. */
    track(event: string, options?: EventOptions): void;
  }

  /** A preview that a backend fetched, in a form that it can pass to the page that it renders. */
  interface ServerPreview<Payload = unknown> extends Assignment<Payload> {
    subject: Id | null;
    attributes: Attributes;
    epoch: number | null;
  }

  interface WatchOptions extends Omit<AssignOptions, "default"> {
    /** What the server rendered. It is used at once, if it is for this visitor. */
    initial?: ServerPreview;
  }

  interface EventOptions {
    value?: number;
    /** An event counts once for each id. Random unless given. */
    id?: Id;
    /** A flat object, which a metric's `where` can test. */
    properties?: Record<string, Scalar>;
  }

  interface TrackOptions extends EventOptions {
    /** Count it in this experiment alone. */
    experiment?: string;
    /** As for `assign`. */
    subject?: Id | null;
  }

  interface Script {
    /** Gives the visitor's variant and enrols them in it. A failure gives the last variant or the default. */
    assign<Payload = unknown>(experiment: string, options?: AssignOptions): Promise<Assignment<Payload>>;
    /** As `assign`, but enrols nobody until `seen` is called. */
    preview<Payload = unknown>(experiment: string, options?: AssignOptions): Promise<Preview<Payload>>;
    /** Records an event, even if the page is about to close. */
    track(event: string, options?: TrackOptions): void;
    /** Allows the cookie and requests; or, given false, removes all that the script has stored. */
    consent(given?: boolean): void;
    /** Uses the site's own id from now on, and redraws; or, given null, the cookie's. */
    identify(id: Id | null): void;
    /** Makes this browser a new visitor, so that the next person inherits nothing. */
    logout(): void;
    /** Asks again for what is on the page, and redraws it. */
    refresh(): void;
    /** The id in use, if there is one. */
    subject(): Id | null;
  }
}

declare var allocator: Allocator.Script;
