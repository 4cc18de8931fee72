// Assignments that are asked for in one turn of the event loop go to the server as one request.

import type { Answer } from "../wire.js";
import { type Connection, Refused, Unavailable } from "./connection.js";

const LARGEST_BATCH = 100;

interface Question {
  json: string;
  resolve(answer: Answer): void;
  reject(error: unknown): void;
}

export class Asker {
  #gathered: Question[] = [];

  constructor(
    private readonly connection: Connection,
    private readonly timeout: number,
  ) {}

  ask(json: string): Promise<Answer> {
    return new Promise((resolve, reject) => {
      if (this.#gathered.push({ json, resolve, reject }) === 1) setImmediate(() => this.#sendGathered());
    });
  }

  #sendGathered(): void {
    const questions = this.#gathered.splice(0);
    const deadline = performance.now() + this.timeout;
    for (let start = 0; start < questions.length; start += LARGEST_BATCH) {
      this.#send(questions.slice(start, start + LARGEST_BATCH), deadline);
    }
  }

  async #send(batch: Question[], deadline: number): Promise<void> {
    try {
      const body = `[${batch.map((question) => question.json).join()}]`;
      const left = Math.max(1, deadline - performance.now());
      const answers = await this.connection.call<Answer[]>("/v1/assign/batch", body, left);
      if (answers?.length !== batch.length) throw new Unavailable("the answer is not Allocator's");
      for (const [index, answer] of answers.entries()) batch[index]?.resolve(answer);
    } catch (error) {
      // A batch is refused whole, and one caller's mistake must not become another's.
      const alone = error instanceof Refused && batch.length > 1;
      for (const question of batch) {
        if (alone) this.#send([question], deadline);
        else question.reject(error);
      }
    }
  }
}
