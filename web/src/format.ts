export function number(value: number): string {
  return String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ",");
}

export function counted(value: number, noun: string): string {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function duration(seconds: number): string {
  if (seconds < 0.001) return "<1 ms";
  return seconds < 0.9995 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

export function megabytes(bytes: number): string {
  return bytes > 0 && bytes < 5e5 ? "<1 MB" : `${number(bytes / 1e6)} MB`;
}

export function percent(share: number): string {
  if (share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(share < 0.1 || share > 0.99 ? 1 : 0)}%`;
}

/** A rate, with a decimal place while that matters. */
export function rate(value: number): string {
  return value < 10 ? value.toFixed(1) : number(value);
}

export function deviceName(device: string): string {
  return { wasm: "WebAssembly", webgpu: "WebGPU" }[device] ?? device.toUpperCase();
}

export function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}
