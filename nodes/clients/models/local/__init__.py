"""Models that run on this machine, with no account or key. They need the `local` extra.

`chat` has `llama_process` serve a GGUF file, which `weights` finds and `convert` makes if need be.
`embeddings` runs an ONNX model in this process. Both download through `hub`, and report a failed
load through `failures`.
"""
