"""Llama's decoder, and Mistral's, which adds a sliding window."""

from dataclasses import replace

from inlaid.export.architectures import Builders
from inlaid.export.blocks.decoder import Decoder, Text, embed_tokens, read_attention, read_text
from inlaid.export.blocks.rope import Rope, read_frequencies, rope_settings
from inlaid.export.settings import Section

_LLAMA = {
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "hidden_act": "silu",
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
}
_MISTRAL = _LLAMA | {"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072}

# Old checkpoints store these tables, which follow from the config.
UNUSED = (r"text\..*\.rotary_emb\.inv_freq",)


class Llama(Decoder):
    rotates = True


def read_llama(text: Section, tied: bool = False, model_type: str | None = None) -> Text:
    """`model_type` is for a section that does not give the decoder's own."""
    mistral = (model_type or text.choice("model_type", ["llama", "mistral"])) == "mistral"
    text = text.with_defaults(_MISTRAL if mistral else _LLAMA)
    for feature in ("qk_layer_norms", "rope_interleaved", "use_resampler"):
        text.choice(feature, [False])
    rope = rope_settings(text)
    for section in (text, rope):
        section.choice("partial_rotary_factor", [1])
    attention = read_attention(text)
    if attention.head_size % 16:  # GroupQueryAttention's rule for its rotary embedding
        raise text.refusal("head_dim", f"heads whose size is a multiple of 16, not {attention.head_size}")
    attention = replace(attention, rope=Rope(read_frequencies(rope, attention.head_size)))
    if not mistral:
        text.choice("sliding_window", [None])
    elif not text.is_null("sliding_window"):
        attention = replace(attention, window=text.size("sliding_window", 4096))
    return replace(read_text(text, attention, tied), mlp_bias=text.flag("mlp_bias"))


def llama_graphs(text: Text) -> Builders:
    return {"embeddings": lambda net: embed_tokens(net, text), "decoder": lambda net: Llama(net, text).build()}
