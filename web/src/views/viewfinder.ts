/** A camera's picture in a dialog. The camera is on only while the dialog is open. */

export class Viewfinder {
  /** Why there is no picture. */
  problem: string | undefined;
  readonly #canvas = new OffscreenCanvas(0, 0);

  constructor(
    private readonly dialog: HTMLDialogElement,
    private readonly video: HTMLVideoElement,
  ) {
    dialog.addEventListener("close", () => this.#turnOff());
  }

  /** Resolves when the camera is on, or `problem` says why not. */
  async open(width: number): Promise<void> {
    [this.problem, this.video.hidden] = [undefined, false];
    this.dialog.showModal();
    try {
      const wishes = { width: { ideal: width }, facingMode: "environment" };
      const stream = await navigator.mediaDevices.getUserMedia({ video: wishes });
      this.#turnOff(); // the dialog may have been closed, and even opened again, while the browser asked
      this.video.srcObject = stream;
      if (!this.dialog.open) this.#turnOff();
    } catch (error) {
      this.video.hidden = true;
      this.problem =
        (error as Error).name === "NotAllowedError"
          ? "The camera is blocked. Allow it in this site’s settings, or add a picture from a file."
          : "No camera is available. Connect one or close the app that is using it, or add a picture from a file.";
    }
  }

  /** Takes the frame that is showing now, even if the camera is then turned off. */
  async photograph(): Promise<Blob> {
    const canvas = Object.assign(this.#canvas, { width: this.video.videoWidth, height: this.video.videoHeight });
    const [context, copying] = [canvas.getContext("2d"), copyPixels(this.video)];
    if (copying) context?.putImageData(await copying, 0, 0);
    else context?.drawImage(this.video, 0, 0);
    return canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 });
  }

  /** It waits for as long as the tab is hidden. */
  async nextFrame(): Promise<Blob> {
    await new Promise((resolve) => this.video.requestVideoFrameCallback(resolve));
    return this.photograph().catch((error) => {
      if (error.name !== "InvalidStateError") throw error;
      return this.nextFrame(); // the first frame is announced before it can be read
    });
  }

  #turnOff(): void {
    for (const track of (this.video.srcObject as MediaStream | null)?.getTracks() ?? []) track.stop();
    this.video.srcObject = null;
  }
}

/**
 * Chromium caches each video frame that is drawn, up to some 500 MB. Copying a frame's pixels leaves nothing behind.
 * It gives nothing for a frame that is shown turned or scaled, or that this browser does not convert.
 */
function copyPixels(video: HTMLVideoElement): Promise<ImageData> | undefined {
  if (!globalThis.VideoFrame) return undefined;
  const frame: VideoFrame & { rotation?: number; flip?: boolean } = new VideoFrame(video);
  const [pixels, rgba] = [new ImageData(video.videoWidth, video.videoHeight), { format: "RGBA" as const }];
  const upright = !frame.rotation && !frame.flip && frame.visibleRect?.width === pixels.width;
  const converted = /^(I420|NV12)$/.test(frame.format ?? "") && frame.allocationSize(rgba) === pixels.data.length;
  const copying = upright && converted ? frame.copyTo(pixels.data, rgba).then(() => pixels) : undefined;
  frame.close(); // a copy that has begun keeps its own hold on the pixels
  return copying;
}
