"""Things that people say in the middle of any conversation, whatever it is about.

Routing treats each group as one more topic. A message that is near one of them goes on with what
came before, so it is no reason to change members. A model wrote them. Keep them free of any
team's subject.
"""

FOLLOW_UPS = (
    ("Hello.", "Hi there!", "Good morning."),
    ("Thanks!", "Thank you very much.", "Great, thanks for your help.", "I appreciate it."),
    ("That is all.", "Goodbye.", "Nothing else, I am done."),
    (
        "Yes.",
        "Yes, please.",
        "Yes, that is right.",
        "Sure, go ahead.",
        "Yeah, that's correct.",
        "Yes, that's good.",
    ),
    (
        "OK.",
        "Alright.",
        "I see.",
        "Great!",
        "That sounds good.",
        "Perfect, that works for me.",
        "Fine, I like that one.",
        "That is great.",
    ),
    ("No.", "No, thanks.", "Not right now.", "No, that is wrong.", "Maybe later."),
    ("Any news?", "Is there an update?", "Are you still there?"),
    ("Is it done yet?", "Did it go through?", "Has it been approved?", "Is it still waiting?"),
    (
        "What else is there?",
        "Can you give me another one?",
        "Try again.",
        "Are there other options?",
        "Can you suggest something else?",
    ),
    (
        "Tell me more about it.",
        "What do you mean?",
        "Why is that?",
        "What is it called?",
        "What kind is it?",
    ),
    (
        "How much does it cost?",
        "Where is it?",
        "What time does it start?",
        "How long will it take?",
        "How can I contact them?",
        "What is their address?",
    ),
    (
        "Do it.",
        "I want that one.",
        "Please go ahead and get it for me.",
        "I'd like to take it.",
        "Cancel that.",
        "No, I don't need it now.",
    ),
    ("Change it.", "Actually, make it three instead.", "No, I meant the other one."),
    (
        "Tomorrow at 3 pm.",
        "Next Monday.",
        "On the 5th of June.",
        "In the morning, at half past ten.",
    ),
    ("Two, please.", "Just one.", "It is for four people.", "It doesn't matter."),
    ("Number 7.", "It is 4815.", "The second one.", "The one from last week."),
    ("In Chicago.", "I am in Berlin.", "The name is Alex Smith."),
)
