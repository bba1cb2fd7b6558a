"""The scripted model that users test with."""

import pytest


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ([], "an unexpected request"),
        (["One.", "Two."], "unused step: 'Two.'"),
        ([lambda request: request["messages"][9]], "a step that raised IndexError"),
    ],
)
def test_a_script_that_was_not_followed_says_how(admin, model, script, fault):
    admin.save("poet", type="context")
    model.say(*script)
    admin.say("poet", "Hi")
    with pytest.raises(AssertionError, match=fault):
        model.check()
