"""What one person can do. Each deed goes to any one of the servers, and into the tally."""

import itertools

from support.api import Org, ok
from support.gate.agents import save_agents
from support.gate.tally import Tally
from support.waiting import eventually

ROLES = {
    "requester": ["finance"],
    "first": ["finance"],
    "second": ["finance"],
    "admin": ["admin"],
    "outsider": [],
}


class People:
    """They turn to one conversation at a time, so each write is known to be that one's."""

    def __init__(self, servers, till, model, dice, seen):
        self.tally = Tally(seen)
        self._till = till
        self._model = model
        self._dice = dice
        self._seen = seen
        self._orders = itertools.count(1)
        self._conversation = None
        name = Org(servers[0]).name
        orgs = [Org(server, name) for server in servers]
        self._users = {who: [org.user(who, *ROLES[who]) for org in orgs] for who in ROLES}
        save_agents(self.user("admin"), till.url)

    def user(self, who="requester"):
        return self._dice.choice(self._users[who])

    def is_quiet(self):
        requester = self._users["requester"][0]
        return not ok(requester.post("/threads/count", json={"status": "busy"}))

    def inbox(self, status="pending"):
        wanted = {"status": status, "limit": 100}
        items = ok(self.user().get("/api/approvals", params=wanted))["items"]
        assert len(items) < wanted["limit"]
        return items

    def settle(self):
        """Wait until nothing runs, and hold what has happened against the tally."""
        eventually(self.is_quiet, 60)
        writes = list(self._till.writes)
        del self._till.writes[: len(writes)]
        self.tally.audit(self._conversation, writes, self.inbox())

    def turn_to(self, conversation):
        if self._conversation not in {None, conversation}:
            self.settle()
        self._conversation = conversation
        self._model.wish = conversation.wish
        return conversation

    def new_arguments(self, agent):
        order = str(next(self._orders))
        return {"order": order, "amount": 1250} if agent.has_model else {"message": f"Pay {order}"}

    def ask(self, conversation, **how):
        """Ask for something that nobody has asked for yet."""
        conversation.wish = self.new_arguments(conversation.agent)
        conversation.asked_for.append(conversation.wish)
        return self.ask_again(conversation, **how)

    def ask_again(self, conversation, **how):
        wish = conversation.wish
        return self.say(conversation, wish.get("message") or f"Refund {wish['order']}", **how)

    def say(self, conversation, text, strategy=None):
        """Send a message as a task, or with a `strategy` as a run. Returns the id of either."""
        print(f"  {conversation.agent.slug} {conversation.id}: {text!r}, {strategy}")
        self.turn_to(conversation)
        self.tally.message(conversation, text)
        if strategy:
            said = {"input": {"messages": [text]}, "multitask_strategy": strategy}
            return self.run(conversation, **said, if_not_exists="create")["run_id"]
        slug = conversation.agent.slug
        return self.user().say(slug, text, conversation_id=conversation.id, wait=False)["task_id"]

    def run(self, conversation, **body):
        body["assistant_id"] = conversation.agent.slug
        return ok(self.user().post(f"/threads/{conversation.id}/runs", json=body))

    def steer(self, conversation, **body):
        print(f"  {conversation.agent.slug} {conversation.id}: {body}")
        self.turn_to(conversation)
        self.tally.steer(conversation)
        self.run(conversation, **body)

    def cancel(self, conversation, task_id):
        print(f"  {conversation.agent.slug} {conversation.id}: cancel {task_id}")
        self.turn_to(conversation)
        user = self.user()
        ok(user.post(f"{user.tasks(conversation.agent.slug)}/{task_id}/cancel"))
        self.tally.cancel(task_id)

    def vote(self, card, who, kind="approve", channel="digest"):
        """Vote with the present `digest`, with a `stale` one or none, or through the `sdk`."""
        print(f"  {who} by {channel}: {kind} {card.kind} {card.args} {card.id}")
        self.turn_to(card.conversation)
        decision = {"type": kind}
        if kind == "edit":
            decision["args"] = self.new_arguments(card.conversation.agent)
        if kind == "respond":
            decision["message"] = "It went through."
        now = self.read(card)
        if channel == "sdk" and now["interrupt_id"]:
            response = self._resume(card, who, {now["interrupt_id"]: {"decisions": [decision]}})
        elif channel == "stale":
            digest = self._dice.choice([None, card.view["digest"]])
            response = self.user(who).decide(card.id, **decision, digest=digest)
        else:
            response = self.user(who).decide(card.id, **decision, digest=now["digest"])
            channel = "digest"
        assert response.status_code < 500, response.text
        self._count(card, who, decision, channel, accepted=response.is_success)

    def _count(self, card, who, decision, channel, *, accepted):
        is_blind = card.edited and channel != "digest" and who not in card.have_read_edit
        if is_blind and who in card.deciders and not card.closed:
            self._seen[f"vote on an unread edit, {channel}"] += 1
        if not accepted:
            return
        if channel == "digest":
            card.have_read_edit.add(who)
        self.tally.vote(card, who, decision["type"], decision.get("args"))
        if channel == "sdk":  # its run shows the interrupt as it now is
            card.have_read_edit.add(who)

    def read(self, card):
        return ok(self.user().get(f"/api/approvals/{card.id}"))

    def _resume(self, card, who, answers):
        body = {"assistant_id": card.conversation.agent.slug, "command": {"resume": answers}}
        return self.user(who).post(f"/threads/{card.conversation.id}/runs", json=body)

    def agree(self, card):
        for who in sorted(card.deciders)[: card.quorum]:
            self.vote(card, who)
