"""The CPython host: files, decoders, tokenizers and ONNX Runtime, and the synchronous API over the core."""
