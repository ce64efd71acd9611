import { h, type View } from "../dom";
import type { Picture } from "../state/picture";

/** A frame that holds the picture's place until its preview is ready. */
export function thumbnail(picture: Picture): View {
  const element = h("span", { class: `thumbnail ${picture.kind}`, role: "img", "aria-label": picture.file.name });
  return {
    element,
    update() {
      const { preview: src, kind } = picture;
      if (!src || element.firstChild) return;
      element.append(kind === "video" ? h("video", { src, preload: "metadata" }) : h("img", { src, alt: "" }));
    },
  };
}
