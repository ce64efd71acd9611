"""The steps that the image encoders and the decoder share."""

from collections.abc import Mapping

from inlaid.export.checkpoint import Floats, Weights
from inlaid.export.precision import Float32

ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu", "relu", "silu", "swish")


class Layers:
    def __init__(self, precision: Float32, weights: Weights) -> None:
        self.graph = precision.graph
        self.precision = precision
        self.weights = weights

    def matmul(self, x: str, name: str, outputs: int, inputs: int) -> str:
        """A linear layer without its bias, which the next fused operator can usually add for nothing."""
        return self.precision.matmul(x, self.weights.read(f"{name}.weight", outputs, inputs))

    def linear(self, x: str, name: str, outputs: int, inputs: int, bias: bool = True) -> str:
        return self.add(self.matmul(x, name, outputs, inputs), self.bias(name, outputs, bias))

    def perceptron(self, x: str, layers: Mapping[str, int], inputs: int, activation: str, bias: bool = True) -> str:
        """Linear layers, by name and size, with the activation between them."""
        *hidden, (last, outputs) = layers.items()
        for name, size in hidden:
            x, inputs = self.activate(self.matmul(x, name, size, inputs), activation, self.bias(name, size, bias)), size
        return self.linear(x, last, outputs, inputs, bias)

    def layer_norm(self, x: str, name: str, width: int, epsilon: float) -> str:
        """Of the last axis, from float32 to float32."""
        gain, shift = self.weights.read(f"{name}.weight", width), self.bias(name, width)
        return self.graph.op("LayerNormalization", x, gain, shift, epsilon=epsilon)

    def rms_norm(self, x: str, gain: Floats, epsilon: float) -> str:
        """Of the last axis, from float32 to float32."""
        return self.graph.op("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=epsilon)

    def head_norm(self, x: str, heads: int, gain: Floats, epsilon: float) -> str:
        """The RMS norm of each head of [batch, tokens, heads × size], in the working type."""
        g = self.graph
        x = self.rms_norm(self.precision.widen(g.op("Reshape", x, [0, 0, heads, len(gain)])), gain, epsilon)
        return g.op("Reshape", self.precision.narrow(x), [0, 0, heads * len(gain)])

    def bias(self, name: str, size: int, present: bool = True) -> Floats | None:
        return self.weights.read(f"{name}.bias", size) if present else None

    def add(self, x: str, bias: Floats | None) -> str:
        """Add a bias in the working type."""
        return x if bias is None else self.graph.op("Add", x, self.precision.array(bias))

    def activate(self, x: str, kind: str, bias: Floats | None = None) -> str:
        """One of `ACTIVATIONS`, of `x + bias`."""
        if kind in ("gelu_new", "gelu_pytorch_tanh"):
            x = self.graph.op("ms.FastGelu", x, None if bias is None else self.precision.array(bias))
        elif kind in ("quick_gelu", "silu", "swish"):
            x = self.graph.op("ms.QuickGelu", self.add(x, bias), alpha=1.702 if kind == "quick_gelu" else 1.0)
        else:
            x = self.graph.op({"gelu": "ms.Gelu", "relu": "Relu"}[kind], self.add(x, bias))
        if "gelu" in kind:
            self.precision.gelu_outputs.add(x)
        return x
