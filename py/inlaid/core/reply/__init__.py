"""From logits to a reply: sampling, text, reasoning and tool calls. It knows nothing of the decoder."""
