/** A phone has a better camera app than any page. A laptop has none, so it gets a viewfinder. */

import { byId } from "../dom";

export function offerCamera(attach: (files: File[]) => void): void {
  const dialog = byId<HTMLDialogElement>("camera");
  const video = byId<HTMLVideoElement>("viewfinder");
  const [shutter, problem] = [byId<HTMLButtonElement>("shutter"), byId("camera-problem")];

  const turnOff = () => {
    for (const track of (video.srcObject as MediaStream | null)?.getTracks() ?? []) track.stop();
    video.srcObject = null;
  };

  byId("photograph").addEventListener("click", async () => {
    if (matchMedia("(pointer: coarse)").matches || !navigator.mediaDevices) return byId("capture").click();
    [shutter.disabled, problem.hidden, video.hidden] = [true, true, false];
    dialog.showModal();
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ video: { width: { ideal: 1920 } } });
      turnOff(); // the dialog may have been closed, and even opened again, while the browser asked
      video.srcObject = stream;
      if (!dialog.open) turnOff();
    } catch (error) {
      [problem.hidden, video.hidden] = [false, true];
      problem.textContent =
        (error as Error).name === "NotAllowedError"
          ? "The camera is blocked. Allow it in this site’s settings, or add a picture from a file."
          : "No camera is available. Connect one or close the app that is using it, or add a picture from a file.";
    }
  });
  video.addEventListener("playing", () => {
    shutter.disabled = false;
    shutter.focus();
  });
  dialog.addEventListener("close", turnOff);
  shutter.addEventListener("click", async () => {
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
    canvas.getContext("2d")?.drawImage(video, 0, 0);
    dialog.close();
    const photo = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 });
    attach([new File([photo], "photo.jpg", { type: photo.type })]);
  });
}
