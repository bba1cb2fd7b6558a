"""Models that run inside this process, with no account or key. They need the `local` extra.

`chat` serves a GGUF file, which `weights` finds and `convert` makes if need be. `embeddings` runs
an ONNX model. Both download through `hub`, and report a failed load through `failures`.
"""
