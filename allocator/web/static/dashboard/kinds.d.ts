// The server makes kinds.js from present/kinds.py.
export interface Kind {
  title: string;
  fields: string[];
  models: string[];
  is_rate: boolean;
  has_parts: boolean;
  per_event: boolean;
  per_subject: boolean;
  takes_shapes: boolean;
}
export const DEFAULT_TYPE: string;
export const KINDS: Record<string, Kind>;
