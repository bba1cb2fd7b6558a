"""How soon a long workspace shows in Chromium, with an empty cache and with a full one."""

import argparse

from playwright.sync_api import sync_playwright
from support.api import Org
from support.browser import Visitor, launch

from benchmarks.harness import interlock, machine, percentile_ms, table
from benchmarks.workspaces import filled

# The page's own clock, from the start of the navigation until a frame with messages is drawn.
WATCH = """window.shown = new Promise((resolve) => {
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
    with interlock(env={"INTERLOCK_EMBEDDINGS": "none"}) as server, sync_playwright() as playwright:
        admin = Org(server).admin
        space = filled(admin, args.messages)
        chromium = launch(playwright)
        for _ in range(args.rounds):
            visitor = Visitor(chromium, server.url)
            visitor.sign_in(admin)
            visitor.page.add_init_script(WATCH)
            for each in seconds.values():
                visitor.page.goto(f"/console/workspaces/{space.id}")
                each.append(visitor.page.evaluate("shown"))
            visitor.page.context.close()
    rows = [(name, percentile_ms(s, 0.5), percentile_ms(s, 1)) for name, s in seconds.items()]
    print(table([f"{args.messages:,} messages", "p50 ms", "Slowest ms"], rows))
    print(f"\nOn {machine()}.")


if __name__ == "__main__":
    main()
