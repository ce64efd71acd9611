/** A phone has a better camera app than any page. A laptop has none, so it gets a viewfinder. */

import { byId, showText } from "../dom";
import { Viewfinder } from "./viewfinder";

export function offerCamera(attach: (files: File[]) => void): void {
  const [dialog, video] = [byId<HTMLDialogElement>("camera"), byId<HTMLVideoElement>("viewfinder")];
  const [shutter, problem] = [byId<HTMLButtonElement>("shutter"), byId("camera-problem")];
  const viewfinder = new Viewfinder(dialog, video);

  byId("photograph").addEventListener("click", async () => {
    if (matchMedia("(pointer: coarse)").matches || !navigator.mediaDevices) return byId("capture").click();
    [shutter.disabled, problem.hidden] = [true, true];
    await viewfinder.open(1920);
    showText(problem, viewfinder.problem);
  });
  video.addEventListener("playing", () => {
    shutter.disabled = false;
    shutter.focus();
  });
  shutter.addEventListener("click", async () => {
    const taking = viewfinder.photograph();
    dialog.close();
    const photo = await taking;
    attach([new File([photo], "photo.jpg", { type: photo.type })]);
  });
}
