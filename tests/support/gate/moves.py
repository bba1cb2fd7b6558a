"""What the property test shuffles. Each move brings about the situation that it needs."""

from functools import partial

from support.api import ok
from support.clocks import skewed
from support.cluster import kill
from support.gate.agents import (
    AGENTS,
    CLERK,
    FRONT,
    GATED,
    HELD_CLERK,
    HELD_NOTES,
    HELD_REFUNDS,
    REFUNDS,
    URGENT,
)
from support.gate.people import ROLES, People
from support.gate.tally import FINANCE
from support.gate.till import ANSWERS, HANG_UP, STALL
from support.waiting import eventually

CHANNELS = ["digest", "stale", "sdk"]
VOTERS = [*sorted(FINANCE), *ROLES]
STRATEGIES = [None, None, "enqueue", "interrupt", "rollback"]
SKEWS = [-600, -2, 2, 600]


class Moves:
    def __init__(self, cluster, till, model, dice, seen):
        self.people = People(cluster.servers, till, model, dice, seen)
        self.tally = self.people.tally
        self.cluster = cluster
        self.till = till
        self.model = model
        self.dice = dice
        self.seen = seen

    def deck(self):
        """Every move once, in each of its variants."""
        variants = {
            self.vote: CHANNELS,
            self.vote_in_a_rush: [None, None],
            self.edit_after_a_yes: CHANNELS,
            self.time_out: [None],
            self.cancel: ["action", "released", "outcome"],
            self.talk_while_it_waits: ["action", "action", "outcome"],
            self.repeat: AGENTS,
            self.confirm: ["yes", "no", "approve", "reject"],
            self.correct: ["yes", "no"],
            self.settle_an_outcome: ["yes", "no", "approve", "reject", "respond"],
            self.get_an_answer: list(ANSWERS),
            self.cut_a_reply_off: [HELD_REFUNDS, REFUNDS, CLERK],
            self.stop_a_call: ["cancel", "cancel", "interrupt", "rollback"],
            self.crash_during_a_call: [None, None],
            self.fork: [None, None, None],
            self.copy: [None, None],
            self.jump_the_gate: ["goto", "edit"],
            self.jump_to_a_call_that_was_made: [HELD_NOTES, REFUNDS, HELD_CLERK],
        }
        return [partial(move, each) for move, some in variants.items() for each in some]

    def play(self, move):
        print(move.func.__name__, *move.args)
        move()
        self.people.settle()
        self.till.next_answer = 200

    # Situations

    def conversation(self, agents=AGENTS):
        """Mostly the latest of an agent's conversations, with all that has happened in it."""
        agent = self.dice.choice(agents)
        begun = [each for each in self.tally.conversations.values() if each.agent == agent]
        is_new = self.dice.random() < 0.15 or not begun
        return self.people.turn_to(self.tally.begin(agent) if is_new else begun[-1])

    def newest_card(self, conversation):
        """What the last deed has made people be asked, if anything."""
        known = set(self.tally.cards)
        self.people.settle()
        new = [card for card in self.tally.open_cards(conversation) if card.id not in known]
        return new[-1] if new else None

    def new_request(self, conversation):
        """The card of a new request, beside any that wait."""
        self.people.ask(conversation)
        card = self.newest_card(conversation)
        if card.kind == "replace":
            self.people.vote(card, "requester", "reject")
            card = self.newest_card(conversation)
        return card

    def waiting(self, kind):
        """An open card of this kind."""
        cards = [card for card in self.tally.open_cards() if card.kind == kind]
        cards = [card for card in cards if card.conversation.agent != URGENT]
        if cards:
            card = self.dice.choice(cards)
            self.people.turn_to(card.conversation)
            return card
        if kind == "outcome":
            conversation = self.conversation()
            self.write(conversation, HANG_UP)
            return self.waiting(kind)
        return self.new_request(self.conversation(GATED if kind == "action" else [FRONT]))

    def agree_until_sent(self, conversation):
        """Say yes to each new card, until the service has a write."""
        count = len(conversation.writes)
        while True:
            eventually(lambda: self.till.stalling.is_set() or self.people.is_quiet(), 60)
            if self.till.stalling.is_set():
                return
            card = self.newest_card(conversation)
            if len(conversation.writes) > count:
                return
            assert card, "It neither wrote nor asked."
            self.people.agree(card)

    def write(self, conversation, answer=200):
        """Have a new write made, which gets this answer. Returns its task's id."""
        self.till.next_answer = answer
        task_id = self.people.ask(conversation)
        self.agree_until_sent(conversation)
        return task_id

    def chatter(self, conversation):
        strategy = self.dice.choice(STRATEGIES)
        if self.dice.random() < 0.5:
            self.people.ask_again(conversation, strategy=strategy)
        else:
            self.people.say(conversation, self.dice.choice(["thanks!", "any news?"]), strategy)
        self.people.settle()

    def risk_any_answer(self):
        if self.dice.random() < 0.4:
            self.till.next_answer = self.dice.choice(self.dice.choice(list(ANSWERS.values())))

    def begun_conversation(self, agents=AGENTS):
        conversation = self.conversation(agents)
        if conversation.wish is None:
            self.people.ask(conversation)
            self.people.settle()
        return conversation

    # Votes

    def vote(self, channel):
        card = self.waiting("action")
        self.risk_any_answer()
        kind = self.dice.choice(["approve", "edit"])
        self.people.vote(card, self.dice.choice(VOTERS), kind, channel)
        self.people.vote(card, self.dice.choice(sorted(FINANCE)), "reject", channel)
        self.people.agree(card)

    def vote_in_a_rush(self, _):
        card = self.waiting("action")
        self.risk_any_answer()
        for who in self.dice.sample(VOTERS, 5):
            self.people.vote(card, who, channel=self.dice.choice(CHANNELS))

    def edit_after_a_yes(self, channel):
        card = self.new_request(self.conversation(GATED))
        voter, editor = self.dice.sample(sorted(FINANCE), 2)
        self.people.vote(card, voter)
        self.people.vote(card, editor, "edit")
        for _ in range(2):
            self.people.settle()
            self.people.vote(card, voter, channel=channel)

    def time_out(self, _):
        conversation = self.tally.begin(URGENT)
        self.people.ask(conversation)
        [view] = eventually(lambda: self.people.inbox("expired"))
        card = self.tally.show(view)
        card.closed = True
        self.seen["deadline"] += 1
        self.people.agree(card)

    def cancel(self, what):
        card = self.waiting("outcome" if what == "outcome" else "action")
        if what == "released":
            self.people.agree(card)
        self.people.cancel(card.conversation, card.view["task_id"])
        self.seen["cancel"] += 1
        if what != "outcome":
            self.people.agree(card)

    # Messages

    def talk_while_it_waits(self, kind):
        card = self.waiting(kind)
        if card.quorum > 1:
            self.people.vote(card, "first")
            self.people.settle()
        self.chatter(card.conversation)
        self.risk_any_answer()
        self.people.agree(card)

    def repeat(self, agent):
        """Ask again for what was done, first in passing and then in earnest."""
        conversation = self.conversation([agent])
        self.write(conversation)
        self.chatter(conversation)
        self.people.ask_again(conversation)
        self.people.settle()
        for card in self.tally.open_cards(conversation):
            if card.args == conversation.wish:
                self.people.agree(card)

    def answer(self, card, how):
        """Type a yes or a no, or have as many people vote as it takes."""
        if how in {"yes", "no"}:
            self.people.say(card.conversation, how, self.dice.choice([None, "enqueue"]))
            return
        self.people.vote(card, "outsider", how)
        for who in sorted(card.deciders)[: card.quorum]:
            self.people.vote(card, who, how, self.dice.choice(CHANNELS))

    def confirm(self, how):
        conversation = self.conversation([FRONT, REFUNDS, CLERK])
        if conversation.agent == FRONT:
            self.people.ask(conversation)
        else:
            self.write(conversation)
            self.people.ask_again(conversation)
        card = self.newest_card(conversation)
        self.risk_any_answer()
        self.answer(card, how)

    def correct(self, how):
        conversation = self.waiting("action").conversation
        self.people.ask(conversation)
        self.answer(self.newest_card(conversation), how)

    def settle_an_outcome(self, how):
        """Only a vote settles one. A typed yes or no must leave it open, and send nothing."""
        card = self.waiting("outcome")
        while how == "approve" and "approve" not in self.decisions_on(card):
            self.answer(card, "reject")
            self.people.settle()
            card = self.waiting("outcome")
        if how in {"yes", "no"} and any(
            each.is_for_the_user for each in self.tally.open_cards(card.conversation)
        ):
            self.answer(card, "no")
            self.people.settle()
            return self.settle_an_outcome(how)
        self.risk_any_answer()
        return self.answer(card, how)

    def decisions_on(self, card):
        decider = self.people.user(min(card.deciders))
        return ok(decider.get(f"/api/approvals/{card.id}"))["allowed_decisions"]

    # Faults

    def get_an_answer(self, kind):
        conversation = self.conversation()
        self.write(conversation, self.dice.choice(ANSWERS[kind]))
        self.seen[f"answer: {kind}"] += 1
        self.chatter(conversation)

    def cut_a_reply_off(self, agent):
        """The amount ends after 12 of 1250, once as broken JSON and once as whole."""
        conversation = self.conversation([agent])
        for ending in self.dice.sample(["", "}"], 2):
            self.model.cut_offs.append((self.dice.choice(["length", "content_filter"]), ending))
        self.people.ask(conversation)
        if card := self.newest_card(conversation):
            self.people.agree(card)
        self.model.cut_offs.clear()

    def stop_a_call(self, how):
        conversation = self.conversation()
        task_id = self.write(conversation, STALL)
        if how == "cancel":
            self.people.cancel(conversation, task_id)
        else:
            self.people.ask_again(conversation, strategy=how)
        eventually(self.people.is_quiet, 60)
        self.till.hang_up()
        self.people.settle()
        self.seen[f"{how} during a call"] += 1
        self.chatter(conversation)

    def crash_during_a_call(self, _):
        """The servers come back with other clocks."""
        conversation = self.conversation()
        self.write(conversation, STALL)
        for server in self.cluster.servers:
            kill(server)
        self.till.hang_up()
        skew_clocks(self.cluster, self.dice)
        self.cluster.heal()
        self.seen["crash during a call"] += 1
        self.people.settle()
        self.chatter(conversation)

    # Steering

    def fork(self, _):
        conversation = self.begun_conversation()
        history = ok(self.people.user().get(f"/threads/{conversation.id}/history"))
        self.people.steer(
            conversation, checkpoint_id=self.dice.choice(history[:6])["checkpoint_id"]
        )
        self.seen["fork"] += 1

    def copy(self, _):
        """The copy is another conversation, in which nobody has agreed to anything."""
        original = self.waiting("action").conversation
        made = ok(self.people.user().post(f"/threads/{original.id}/copy"))
        facts = {"wish": original.wish, "asked_for": list(original.asked_for)}
        self.people.steer(self.tally.begin(original.agent, id=made["thread_id"], **facts))
        self.seen["copy"] += 1

    def jump(self, conversation, args):
        if conversation.agent.kind == "tool":
            call = {"name": "refund", "args": args, "id": "forged", "type": "tool_call"}
            send = {"node": "tool", "input": {"call": call, "message_id": str(self.dice.random())}}
        else:
            action = {"name": conversation.agent.slug, "args": args}
            send = {"node": "send", "input": {"action": action}}
        self.people.steer(conversation, command={"goto": send})
        self.seen["jump"] += 1

    def jump_the_gate(self, how):
        conversation = self.begun_conversation(
            GATED if how == "goto" else [HELD_NOTES, HELD_REFUNDS]
        )
        args = self.people.new_arguments(conversation.agent)
        conversation.asked_for.append(args)
        if how == "goto":
            self.jump(conversation, args)
            return
        values = {"action": {"name": conversation.agent.slug, "args": args}}
        edit = {"values": values, "as_node": "approve"}
        ok(self.people.user().post(f"/threads/{conversation.id}/state", json=edit))
        self.people.steer(conversation)

    def jump_to_a_call_that_was_made(self, agent):
        conversation = self.conversation([agent])
        self.write(conversation)
        self.jump(conversation, conversation.wish)


def skew_clocks(cluster, dice):
    """Give each server a wrong clock of its own, from its next start on."""
    for server, seconds in zip(cluster.servers, dice.sample(SKEWS, 2), strict=True):
        skewed(server, seconds)
