// What the server takes and gives, and which of its failures pass.

import type { Assignment, Attributes, EventOptions, Id } from "./types.js";

export type FlagType = "boolean" | "string" | "number" | "object";

export interface AssignRequest {
  experiment: string;
  subject: Id;
  attributes?: Attributes;
  record?: boolean;
  epoch?: number | null;
  /** Makes the answer's payload an OpenFeature flag's value, which must be of this type. */
  flag?: FlagType;
  force?: string;
  covariates?: Record<string, number | null>;
  user_agent?: string;
  same_as?: Id | null;
  preview_key?: string | null;
}

export interface Answer extends Assignment {
  epoch?: number | null;
}

export interface Event extends EventOptions {
  event: string;
  subject: Id;
  experiment?: string;
}

export const worthRetrying = (status: number) => status >= 500 || status === 408 || status === 429;

/** Whether the variant is the server's word, and not the page's default. */
export const isAnswered = ({ reason }: Pick<Assignment, "reason">) =>
  !["unavailable", "anonymous", "refused", "unknown_experiment"].includes(reason);

export const warn = (message: unknown) => console.warn("Allocator:", message);
