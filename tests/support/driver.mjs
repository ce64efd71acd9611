/** Runs the tests' commands against the built package, in Node or in a page. Bytes travel by the tests' own server. */

const ARRAYS = {
  bool: Uint8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
};

async function mapMembers(value, change) {
  const entries = [];
  for (const [key, member] of Object.entries(value)) entries.push([key, await change(member)]);
  return Array.isArray(value) ? entries.map(([, member]) => member) : Object.fromEntries(entries);
}

export function driver(inlaid, site) {
  const objects = new Map();
  let count = 0;

  async function revive(value) {
    if (typeof value !== "object" || value === null) return value;
    if ("$object" in value) return objects.get(value.$object);
    if ("$number" in value) return Number(value.$number);
    if (!("$blob" in value)) return mapMembers(value, revive);
    const buffer = await (await fetch(site + value.$blob)).arrayBuffer();
    return value.type
      ? { type: value.type, dims: value.dims, data: new ARRAYS[value.type](buffer) }
      : new Uint8Array(buffer);
  }

  async function describe(value) {
    if (typeof value !== "object" || value === null) return value ?? null;
    if (typeof value.dispose === "function") {
      objects.set(++count, value);
      return { $object: count };
    }
    const data = ArrayBuffer.isView(value) ? value : value.dims && value.data;
    if (!data) return mapMembers(value, describe);
    const response = await fetch(`${site}/blobs`, { method: "POST", body: new Blob([data]) });
    return { $blob: await response.text(), type: value.type, dims: value.dims };
  }

  return async (text) => {
    const { source, given } = JSON.parse(text);
    try {
      const value = await new Function("inlaid", `return ${source}`)(inlaid)(...(await revive(given)));
      return JSON.stringify({ value: await describe(value) });
    } catch (error) {
      const { name, code, message, details, stack } = error;
      return JSON.stringify({ error: { name, code, message, details, stack } });
    }
  };
}
