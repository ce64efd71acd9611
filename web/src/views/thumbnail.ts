import { h, type View } from "../dom";
import type { Picture } from "../state/picture";

/** A frame that holds the picture's place until its preview is ready. */
export function thumbnail(picture: Picture): View {
  const element = h("span", { class: "thumbnail", role: "img", "aria-label": picture.file.name });
  return {
    element,
    update() {
      if (picture.preview && !element.firstChild) element.append(h("img", { src: picture.preview, alt: "" }));
    },
  };
}
