/** Something went wrong. Python raises the same error, with the same `code` and message. */
export class InlaidError extends Error {
  override name = "InlaidError";

  constructor(
    /** A stable name for the kind of error, such as `"too_long"`. */
    readonly code: string,
    message: string,
    /** Plain data that a program can act on, such as the uuids to send again. */
    readonly details: Record<string, unknown> = {},
  ) {
    super(message);
  }
}

/** The request is at fault: sending it again unchanged will fail again. */
export class InputError extends InlaidError {
  override name = "InputError";
}
