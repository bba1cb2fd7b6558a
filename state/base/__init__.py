"""What any program needs, with no knowledge of agents.

- `errors`: the exceptions that the rest of the code raises.
- `caller`: the user behind a request, and their roles.
- `settings`, `secrets`: the environment's settings, the secret key and encryption at rest.
- `libraries`: whether the installed versions of libraries suit each feature.
- `json_data`, `json_schema`: encoding JSON, and checking it.
- `json_sizes`, `value_sizes`: how much JSON may hold, and the size of any value.
- `json_pieces`: encoding and decoding large JSON, with pauses.
- `docstrings`: the descriptions of models' fields, for schemas.
- `documents`, `yaml_values`: reading users' text, JSON and YAML files.
- `expressions`, `templates`, `conditions`: JMESPath bare, as `{{ ... }}`, and as conditions.
- `patterns`, `ecma_patterns`: users' regular expressions, matched in linear time.
- `allowance`: the bound on the work that an expression, a pattern or a schema may cause.
- `pace`: pausing long work on the event loop.
- `loops`: awaiting work on another thread's event loop.
- `urls`, `url_encoding`: checking a URL that someone has typed, and writing a query or a form.
- `shares`: sharing places between users and organisations.
- `hops`: counting the servers that a message has passed.
- `schedules`: when a cron expression falls due.
- `words`: splitting text in any script into what a search matches.
- `pieces`, `split_texts`: the parts that similar values share, and splitting texts into them.
- `yes_or_no`: telling a plain yes or no from any other message.
- `metrics`, `tracing`: Prometheus metrics and OpenTelemetry spans.
"""
