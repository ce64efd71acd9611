/** A camera's picture in a dialog. The camera is on only while the dialog is open. */

export class Viewfinder {
  /** Why there is no picture. */
  problem: string | undefined;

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

  photograph(): Promise<Blob> {
    const canvas = new OffscreenCanvas(this.video.videoWidth, this.video.videoHeight);
    canvas.getContext("2d")?.drawImage(this.video, 0, 0);
    return canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 });
  }

  /** It waits for as long as the tab is hidden. */
  async nextFrame(): Promise<Blob> {
    await new Promise((resolve) => this.video.requestVideoFrameCallback(resolve));
    return this.photograph();
  }

  #turnOff(): void {
    for (const track of (this.video.srcObject as MediaStream | null)?.getTracks() ?? []) track.stop();
    this.video.srcObject = null;
  }
}
