"""Reading an OpenAPI 3.0 or 3.1 document as operations that a model can call.

- `reading`: a document's text as JSON. A long one is parsed in a process of its own.
- `loading`: a stored document's operations, likewise.
- `document`: following a document's references.
- `operations`: each operation as a tool, or the reason why it cannot be one.
- `arguments`: an operation's parameters and body as one set of arguments.
- `schemas`: OpenAPI's schemas as JSON Schemas that stand by themselves.
- `layout`: where each argument goes in the request.
"""
