// The list of the server's model/subject_ids.py. A test holds the two together.
const STAND_IN =
  /^[\s\0\u200b"'`<>()[\]{}#]*(|undef(ined)?|null(ptr)?|none|nil|nothing|missing|false|na[nt]?|n\/a|\\n|object (object|undefined|null|promise)|no value|%![sd]\((\*string=)?<nil|optional(\.empty|\(nil)|0{8}(-0000){3}-0{12}|0{24}|0{32}|anonymous(user)?|guest|unknown|not set)[\s\0\u200b"'`<>()[\]{}#]*$/i;

/** Whether this is what a program sends when it has no id. The server treats it as none. */
export const isMissing = (id: unknown) => STAND_IN.test(String(id));

// `crypto.randomUUID` is missing from pages that are served over plain HTTP.
export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
