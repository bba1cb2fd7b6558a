"""Which agents of a workspace a message goes to."""

from interlock.state.base.caller import Caller
from interlock.state.base.errors import InvalidError
from interlock.state.records.workspace_messages import ALL_AGENTS, POLICY_MAILBOX, Draft, mentions
from interlock.state.specs.workspaces import Conversation, Workspace


def addressees(
    workspace: Workspace, conversation: Conversation, draft: Draft, *, from_agent: str | None
) -> list[str]:
    """Return the mailboxes that a message goes to. `from_agent` is None for a person's message.

    The first of these decides: its recipient, its topic, the agent of a direct chat, its
    mentions. A person's message with none of them is left to the workspace's policy.
    """
    others = [agent for agent in workspace.spec.agents if agent.slug != from_agent]
    slugs = [agent.slug for agent in others]
    if draft.recipient == ALL_AGENTS:
        return slugs
    if draft.recipient:
        if draft.recipient in slugs:
            return [draft.recipient]
        if workspace.visible_to(Caller(draft.recipient, workspace.org)):
            return []  # it is for a person
        known = ", ".join([*slugs, ALL_AGENTS])
        raise InvalidError("recipient", f"{draft.recipient!r} is no member, nor one of {known}")
    if draft.topic:
        return [agent.slug for agent in others if agent.is_subscribed_to(draft.topic)]
    if conversation.agent:
        return [] if from_agent else [conversation.agent]
    mentioned = mentioned_agents(workspace, draft.content, from_agent=from_agent)
    people = {name.lower() for name in workspace.readers}
    if mentioned or from_agent or people.intersection(mentions(draft.content)):
        return mentioned
    return [POLICY_MAILBOX] if len(slugs) > 1 else slugs


def mentioned_agents(workspace: Workspace, content: str, *, from_agent: str | None) -> list[str]:
    """Return the agents that a text mentions, apart from the one that wrote it.

    `@all` mentions every agent, unless one of them is called that.
    """
    names = mentions(content)
    means_everyone = "all" in names and workspace.spec.find_agent("all") is None
    slugs = (agent.slug for agent in workspace.spec.agents if agent.slug != from_agent)
    return [slug for slug in slugs if means_everyone or slug in names]
