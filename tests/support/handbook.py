"""Knowledge that is too long for a prompt."""

_FILLER = "".join(
    f"## Form {n}\n\nForm {n} is filed in cabinet {n * 7} and is reviewed every quarter.\n\n"
    for n in range(400)
)
HANDBOOK = (
    f"# Handbook\n\n{_FILLER[: len(_FILLER) // 2]}\n\n"
    "## Pets\n\nStaff may bring a dog to the office on Fridays.\n\n"
    "## Travel\n\n### Trains\n\n```sh\n# not a heading\n```\n\nBook first class.\n\n"
    f"## More forms\n\n{_FILLER[len(_FILLER) // 2 :]}"
)
