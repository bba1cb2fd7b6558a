"""How soon a long workspace shows in Chromium, with an empty cache and with a full one."""

import argparse

from playwright.sync_api import sync_playwright
from support.api import Org
from support.browser import Visitor, launch

from benchmarks.harness import default_server, describe_machine, markdown_table, percentile_ms
from benchmarks.workspaces import workspace_with_messages

# The page's own clock, from the start of the navigation until a frame with messages is drawn.
TIME_UNTIL_SHOWN = """window.shown = new Promise((resolve) => {
    const look = () => document.querySelector("article")
        ? setTimeout(() => resolve(performance.now() / 1000)) : requestAnimationFrame(look);
    look();
})"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=10)
    args = parser.parse_args()
    seconds: dict[str, list[float]] = {"Empty cache": [], "Full cache": []}
    with (
        default_server(env={"INTERLOCK_EMBEDDINGS": "none"}) as server,
        sync_playwright() as playwright,
    ):
        admin = Org(server).admin
        space = workspace_with_messages(admin, args.messages)
        chromium = launch(playwright)
        for _ in range(args.rounds):
            visitor = Visitor(chromium, server.url)
            visitor.sign_in(admin)
            visitor.page.add_init_script(TIME_UNTIL_SHOWN)
            for samples in seconds.values():  # the first visit fills the cache
                visitor.page.goto(f"/console/workspaces/{space.id}")
                samples.append(visitor.page.evaluate("shown"))
            visitor.page.context.close()
    rows = [
        (name, percentile_ms(samples, 0.5), percentile_ms(samples, 1))
        for name, samples in seconds.items()
    ]
    print(markdown_table([f"{args.messages:,} messages", "p50 ms", "Slowest ms"], rows))
    print(f"\nOn {describe_machine()}.")


if __name__ == "__main__":
    main()
