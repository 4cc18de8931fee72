// Questions that a page asks at about the same time go to the server as one request.

import type { Answer, AssignRequest } from "../wire.js";
import { post } from "./post.js";

const LARGEST_BATCH = 100; // the server's limit without a token
const PARSER_WAIT = 30; // milliseconds for the rest of a page's markup to arrive

type Outcome = Partial<Answer> | undefined;

export const createAsker = (server: string) => {
  const gathered: [AssignRequest, (outcome: Outcome | Promise<Outcome>) => void][] = [];

  const askAlone = async (request: AssignRequest): Promise<Outcome> => {
    const reply = await post<Answer>(`${server}v1/assign`, request);
    return reply?.refusal ? { reason: reply.refusal === 404 ? "unknown_experiment" : "refused" } : reply?.body;
  };

  const send = async () => {
    const batch = gathered.splice(0, LARGEST_BATCH);
    if (gathered[0]) send();
    const requests = batch.map(([request]) => request);
    const reply = batch[1] && (await post<Answer[]>(`${server}v1/assign/batch`, requests));
    // A batch is refused whole, and one wrong question must not cost the others their answers.
    const alone = !batch[1] || reply?.refusal;
    batch.forEach(([request, resolve], index) => {
      resolve(alone ? askAlone(request) : reply?.body?.[index]);
    });
  };

  /** Gives nothing if the server could not be reached. */
  return (request: AssignRequest) =>
    new Promise<Outcome>((resolve) => {
      if (gathered.push([request, resolve]) > 1) return;
      // In a hidden tab, a timer may take longer than the timeout.
      if (document.hidden) queueMicrotask(send);
      else setTimeout(send, document.readyState === "loading" ? PARSER_WAIT : 0);
    });
};
