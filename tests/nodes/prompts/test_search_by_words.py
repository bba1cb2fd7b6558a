"""Memory and knowledge in other scripts, on a server without embeddings."""

# ruff: noqa: RUF001 (letters of other scripts are meant)
from pathlib import Path

import pytest
from support.api import ok
from support.database import database_of
from support.prompts import briefing

import interlock.migrations

# A remark, and a question that shares a word with it, in another form if the language has one.
PAIRS = [
    ("我对花生过敏。", "这道菜里有花生吗？"),
    ("来週は大阪に出張します。", "大阪のホテルはどこがいい？"),
    ("저는 고양이를 키웁니다.", "고양이가 뭘 먹나요?"),
    ("Мою собаку зовут Рекс.", "Чем кормить СОБАК?"),
    ("Ich wohne in München.", "Wetter in MUNCHEN?"),
    ("Μένω στην Αθήνα.", "Τι καιρό κάνει η ΑΘΗΝΑ?"),
    ("أعيش في القاهرة الآن.", "كيف طقس قاهرة؟"),
    ("मुझे क्रिकेट पसंद है।", "क्रिकेट मैच कब?"),
    ("ฉันชอบกินมะม่วงมาก", "มะม่วงราคาเท่าไหร่?"),
]


def listed(user, words):
    return [each["text"] for each in ok(user.get("/api/memories", params={"q": words}))["items"]]


def test_a_question_recalls_only_the_remark_that_shares_its_word(admin, model):
    admin.save("pal", type="context", memory=True)
    remarks = [remark for remark, _ in PAIRS]
    for remark in remarks:
        briefing(admin, model, "pal", remark)
    for remark, question in PAIRS:
        prompt = briefing(admin, model, "pal", question)
        assert [each for each in remarks if each in prompt] == [remark]
    assert len(listed(admin, "")) == len(remarks)  # no question was kept


@pytest.mark.parametrize(("rule", "question"), PAIRS[:4])
def test_a_passage_is_found_by_its_word(admin, model, rule, question):
    filler = "Форма хранится в шкафу. 表格存放于柜中。" * 500
    admin.save("desk", type="context", knowledge=f"{filler}{filler}{rule}{filler}")
    prompt = briefing(admin, model, "desk", question)
    assert rule in prompt
    assert len(prompt) < 1000


@pytest.mark.parametrize("by", ["listing", "recall"])
def test_memories_that_were_indexed_as_english_are_found_after_the_migration(
    server, admin, model, by
):
    notes = [{"text": "我对花生过敏。"}, {"text": "Pet", "data": {"name": "Собака"}}]
    for note in [*notes, {"text": "Prefers trains"}]:
        ok(admin.post("/api/memories", json=note | {"kind": "conversation"}))
    migration = Path(interlock.migrations.__file__).with_name("0017_languages.sql").read_text()
    with database_of(server) as db, db.transaction():
        db.execute("ALTER TABLE memories DROP multilingual_embedding, DROP has_outdated_words")
        db.execute(
            """UPDATE memories m SET words = strip(to_tsvector(
                'english', concat_ws(' ', m.key, value ->> 'text', value ->> 'data')
            )) FROM store s WHERE (s.prefix, s.key) = (m.prefix, m.key) AND org = %s""",
            [admin.org],
        )
        db.execute(migration)
    admin.save("pal", type="context", memory=True)
    for words, text in [("花生", "我对花生过敏。"), ("собаки", "Pet"), ("train", "Prefers trains")]:
        if by == "listing":
            assert listed(admin, words) == [text]
        else:
            assert text in briefing(admin, model, "pal", f"{words}?")
