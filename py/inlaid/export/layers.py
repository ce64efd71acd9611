"""The steps that the image encoders and the decoder share."""

from inlaid.export.checkpoint import Floats, Source
from inlaid.export.precision import Float32


class Layers:
    def __init__(self, precision: Float32, weights: Source) -> None:
        self.graph = precision.graph
        self.precision = precision
        self.weights = weights

    def matmul(self, x: str, name: str, outputs: int, inputs: int) -> str:
        """A linear layer without its bias, which the next fused operator can usually add for nothing."""
        return self.precision.matmul(x, self.weights.read(f"{name}.weight", outputs, inputs))

    def bias(self, name: str, size: int, present: bool = True) -> Floats | None:
        return self.weights.read(f"{name}.bias", size) if present else None

    def add(self, x: str, bias: Floats | None) -> str:
        """Add a bias in the working type."""
        return x if bias is None else self.graph.op("Add", x, self.precision.array(bias))

    def activate(self, x: str, kind: str, bias: Floats | None) -> str:
        """One of `settings.ACTIVATIONS`, of `x + bias`."""
        if kind in ("gelu_new", "gelu_pytorch_tanh"):
            x = self.graph.op("ms.FastGelu", x, None if bias is None else self.precision.array(bias))
        elif kind in ("quick_gelu", "silu", "swish"):
            x = self.graph.op("ms.QuickGelu", self.add(x, bias), alpha=1.702 if kind == "quick_gelu" else 1.0)
        else:
            x = self.graph.op({"gelu": "ms.Gelu", "relu": "Relu"}[kind], self.add(x, bias))
        if "gelu" in kind:
            self.precision.gelu_outputs.add(x)
        return x
