/** Inlaid's messages are for programmers. This adds what a visitor can do. */

import { InlaidError, InputError } from "inlaid";
import { sentence } from "./format";

const CHECK_NAME = "Check the model’s name or address.";
const OTHER_PICTURE = "Try another JPEG, PNG or WebP.";
const ADVICE: Record<string, string> = {
  asset: "Reload the page. If that fails, the site is missing a file.",
  damaged_file: OTHER_PICTURE,
  device_unavailable: "Try a recent Chrome, Edge, Firefox or Safari.",
  download_failed: "Check your connection.",
  empty_file: OTHER_PICTURE,
  incomplete_file: OTHER_PICTURE,
  limit: "Use smaller pictures or fewer, or start a new chat.",
  model_denied: "Use a public model, or a folder’s URL.",
  model_file_missing: CHECK_NAME,
  model_not_found: CHECK_NAME,
  model_offline: "Check your connection, and that the model’s host allows requests from other sites.",
  not_an_image: OTHER_PICTURE,
  runtime: "The device may be short of memory: close other tabs, or lower the detail.",
  server: "Or switch to “This device”.",
  worker_died: "If it happens again, close other tabs to free memory.",
};

export function codeOf(error: unknown): string | undefined {
  return error instanceof InlaidError ? error.code : undefined;
}

export function explain(error: unknown): string {
  if (!(error instanceof InlaidError)) return `${sentence(String(error))} Try again, or reload the page.`;
  if (error.code === "too_long") return "This is too long for the model. Shorten the message, or lower the detail.";
  return `${sentence(withoutPosition(error.message))} ${ADVICE[error.code] ?? ""}`.trim();
}

export function explainPicture(error: InputError): string {
  return `${sentence(withoutPosition(error.message))} Remove it, and try another picture.`;
}

/** Whether the request is at fault, so that repeating it cannot help. */
export function isRefusal(error: unknown): error is InputError {
  return error instanceof InputError;
}

/** A position such as `messages[0].content[1]` means nothing to a visitor. */
function withoutPosition(message: string): string {
  return message.replace(/^(messages|images)\[\S*?(: | )/, (_, __, gap) => (gap === " " ? "the picture " : ""));
}
