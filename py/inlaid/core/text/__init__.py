"""From messages to token ids: the chat template, escaping, the tokenizer and the layout of placeholders."""
