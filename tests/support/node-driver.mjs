/** Reads one command a line, and answers on one line. */

import { createInterface } from "node:readline";
import { driver } from "./driver.mjs";

const run = driver(await import(process.argv[3] ?? "inlaid"), process.argv[2]);
for await (const line of createInterface({ input: process.stdin })) process.stdout.write(`${await run(line)}\n`);
