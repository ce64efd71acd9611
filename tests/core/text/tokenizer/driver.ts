/** Answers `conftest.py`: builds one tokenizer, makes each call, and prints the results. */

import { readFileSync } from "node:fs";
import { HostFailure } from "../../../../js/worker/host";
import { Tokenizer } from "../../../../js/worker/tokenizer/tokenizer";

const { file, overrides, tiktoken, calls } = JSON.parse(readFileSync(0, "utf8"));
try {
  const tokenizer = new Tokenizer(readFileSync(file), overrides, tiktoken);
  const results = [];
  for (const [name, ...args] of calls) {
    const member = tokenizer[name === "token_ids" ? "tokenIds" : name];
    results.push((typeof member === "function" ? await member.apply(tokenizer, args) : member) ?? null);
  }
  console.log(JSON.stringify({ results }));
} catch (error) {
  if (!(error instanceof HostFailure)) throw error;
  console.log(JSON.stringify({ failure: [error.kind, error.detail] }));
}
