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
  return `${number(bytes / 1e6)} MB`;
}

export function deviceName(device: string): string {
  return { wasm: "WebAssembly", webgpu: "WebGPU" }[device] ?? device.toUpperCase();
}

export function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}
