from onnx import TensorProto

from support.checkpoints import tiny_smolvlm
from support.stand_ins import DECODER, EMBEDDINGS, StandIn, declare, editing
from support.tiny import Tiny


def _with_positions(folder):
    with editing(folder, "decoder_model_merged") as graph:
        declare(graph, "position_ids", TensorProto.INT64, ["batch", "new"])


CHECKPOINTS = {"smolvlm": Tiny(tiny_smolvlm)}
PUBLISHED = {
    "smolvlm": StandIn(
        "smolvlm",
        {
            "vision_encoder": ("pixel_values float32 5", "pixel_attention_mask bool 4"),
            "embed_tokens": EMBEDDINGS,
            "decoder_model_merged": (*DECODER, "position_ids int64 2"),
        },
        _with_positions,
    )
}
