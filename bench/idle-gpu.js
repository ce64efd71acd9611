/**
 * Makes the software adapter stand in for a GPU whose work takes no time, though each read of it does.
 * Every command is still recorded, checked and sent, but shaders are empty, and large buffers are not cleared anew.
 */
if (globalThis.GPUDevice) {
  const LARGE = 1 << 20;
  const READ_MS = 3; // On an H100, not waiting for each token saved from 1 to 5 ms.
  const [shaders, spare] = [new WeakMap(), []];
  // The encoder that transformers.js runs drops tiles that sum to zero, so the start of each is really added up.
  const isReal = (label) => label === "ReduceL1";
  let current;
  Object.assign(globalThis, { compiled: [], dispatches: [] });

  const wrap = ({ prototype }, name, wrapper) => {
    const original = prototype[name];
    prototype[name] = function (...given) {
      return wrapper.call(this, original.bind(this), ...given);
    };
  };
  wrap(GPUDevice, "createBuffer", (create, options) => {
    const at = spare.findIndex(({ size, usage }) => size === options.size && usage === options.usage);
    return at < 0 || options.mappedAtCreation ? create(options) : spare.splice(at, 1)[0];
  });
  wrap(GPUBuffer, "destroy", function (destroy) {
    this.size > LARGE && this.usage & GPUBufferUsage.STORAGE ? spare.push(this) : destroy();
  });
  wrap(GPUBuffer, "mapAsync", async (map, ...given) => {
    await Promise.all([map(...given), new Promise((resolve) => setTimeout(resolve, READ_MS))]);
  });
  wrap(GPUCommandEncoder, "clearBuffer", (clear, buffer, ...range) =>
    clear(buffer, ...(buffer.size > LARGE ? [0, LARGE] : range)),
  );
  wrap(GPUDevice, "createShaderModule", (create, { label, code }) => {
    globalThis.compiled.push(label);
    const empty = "@compute @workgroup_size(1) fn main() {}";
    return create({ label, code: isReal(label) ? code.replace("k < length", "k < 256") : empty });
  });
  wrap(GPUDevice, "createComputePipelineAsync", async (create, { layout, compute }) => {
    const { module } = compute;
    const pipeline = await create({ layout, compute: isReal(module.label) ? compute : { module } });
    shaders.set(pipeline, module.label);
    return pipeline;
  });
  wrap(GPUComputePassEncoder, "setPipeline", (set, pipeline) => {
    current = shaders.get(pipeline);
    globalThis.dispatches.push(current);
    set(pipeline);
  });
  wrap(GPUComputePassEncoder, "dispatchWorkgroups", (dispatch, ...sizes) =>
    dispatch(...(isReal(current) ? sizes : [0])),
  );
}
