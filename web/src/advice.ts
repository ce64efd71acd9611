/** Inlaid's messages are for programmers. A visitor reads these in their place, which are chosen by the error's code. */

import { InlaidError, InputError } from "inlaid";

const NO_MODEL = "No model was found there. Check the model’s name or address.";
const NOT_A_MODEL = "The files there are not a model that this page can use.";
const TOO_LONG = "This is too long for the model. Shorten the message, or lower the detail.";
const TOO_MUCH = "This is more than can be taken at once. Use fewer pictures or words, or start a new chat.";
const NOT_ALLOWED = "The server does not take questions from this page.";
const FAILURES: Record<string, string> = {
  asset: "A part of this page did not load. Check your connection, and reload.",
  body_timeout: "The upload was too slow for the server. Check your connection.",
  body_too_large: TOO_MUCH,
  busy: "The server is busy. Try again in a moment.",
  device_unavailable: "This browser cannot run the model. Try a recent Chrome, Edge, Firefox or Safari.",
  download_failed: "The model’s download broke off. Check your connection. The files that arrived whole are kept.",
  host_refused: NOT_ALLOWED,
  internal: "Something went wrong on the server.",
  invalid_api_key: NOT_ALLOWED,
  invalid_message: "This model cannot take a chat like this one. Start a new chat, or choose another model.",
  limit: TOO_MUCH,
  model_denied: "The model’s host refused access. This page can only use models that are public.",
  model_file_damaged: "The model’s files arrived damaged. Try again.",
  model_file_html: NO_MODEL,
  model_file_lfs: NOT_A_MODEL,
  model_file_missing: "A file of the model is missing. Check the model’s name or address.",
  model_format: NOT_A_MODEL,
  model_not_found: NO_MODEL,
  model_offline: "The model’s host could not be reached. Check your connection.",
  origin_refused: NOT_ALLOWED,
  placeholder_count: "This model cannot take that number of pictures.",
  runtime: "The model ran into trouble, perhaps for lack of memory. Close other tabs, or lower the detail.",
  server: "The server did not answer.",
  shutting_down: "The server is shutting down.",
  template: "This model cannot take a chat like this one. Start a new chat.",
  too_long: TOO_LONG,
  unknown_model: NOT_A_MODEL,
  unsupported_model: NOT_A_MODEL,
  unsupported_setting: NOT_A_MODEL,
  worker_died: "The model stopped, perhaps for lack of memory. Close other tabs, and try again.",
};

/** Each of these follows a file's name. */
const FILE_FAULTS: Record<string, string> = {
  body_too_large: "is too large for the server. Use a smaller copy.",
  budget_too_small: "needs more detail. Raise Detail, or use another picture.",
  damaged_file: "is damaged.",
  empty_file: "is empty.",
  file_denied: "could not be read. It may have been moved or deleted.",
  incomplete_file: "is cut short. Save or download it again.",
  invalid_message: "is a video, and this model takes only pictures.",
  invalid_size: "is too narrow or too small for this model.",
  invalid_source: "could not be read. It may have been moved or deleted.",
  limit: "is too large. Use a smaller copy.",
  not_an_image: "is not a picture. Use a JPEG, PNG or WebP.",
  unsupported_format: "is in a format that cannot be read here. Use a JPEG, PNG or WebP.",
};

export function codeOf(error: unknown): string {
  return error instanceof InlaidError ? error.code : "";
}

/** Whether the request is at fault, so that repeating it cannot help. */
export function isRefusal(error: unknown): error is InputError {
  return error instanceof InputError;
}

export function explain(error: unknown): string {
  if (isRefusal(error)) {
    const { code, details } = error;
    if (code === "server") return "The server refused this message. It may be too large.";
    if (details.limit === "prompt_characters") return TOO_LONG;
    if (code === "unsupported_schema") {
      const fault = details.keyword ? `The schema’s “${details.keyword}”` : "This schema";
      return `${fault} cannot be enforced. Change it, or turn off Answer as JSON.`;
    }
  }
  const known = FAILURES[codeOf(error)];
  return known ?? (isRefusal(error) ? "The model cannot take this message." : "Something went wrong. Try again.");
}

export function explainFile(name: string, error: unknown): string {
  return `${name} ${FILE_FAULTS[codeOf(error)] ?? "was refused. Try another file, or a smaller one."}`;
}
