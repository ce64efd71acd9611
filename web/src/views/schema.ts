/** The switch for Answer as JSON, and its schema. */

import { byId, setText } from "../dom";
import { changed, onChange } from "../state/changes";
import type { Chat } from "../state/chat";

const HINT = "Answers will fit this schema. The model does not see it, so say in your message what you want.";

export function showSchema({ json }: Chat): void {
  const [toggle, schema] = [byId("as-json"), byId<HTMLTextAreaElement>("schema")];
  toggle.addEventListener("click", () => {
    json.on = !json.on;
    changed();
  });
  schema.value = json.schema;
  schema.addEventListener("input", () => {
    json.schema = schema.value;
    changed();
  });
  onChange(() => {
    const { on, problem } = json;
    [toggle.ariaPressed, schema.ariaInvalid] = [String(on), String(problem !== undefined)];
    byId("schema-panel").hidden = !on;
    setText(byId("schema-note"), problem ?? HINT);
  });
}
