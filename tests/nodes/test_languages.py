"""Routing, memory and knowledge in other languages, with the default embedding models."""

# ruff: noqa: RUF001 (letters of other scripts are meant)
import json
import socket
import uuid
from pathlib import Path

import pytest
from huggingface_hub.constants import HF_HUB_CACHE
from support.api import Org, ok
from support.database import database_of
from support.handbook import HANDBOOK
from support.languages import FOLLOW_UPS, LANGUAGES, local_model, requests_in, save_shop
from support.prompts import briefing

from interlock.nodes.clients.models.local import hub
from interlock.nodes.clients.models.local.embeddings import (
    DEFAULT_EMBEDDING_MODEL,
    MULTILINGUAL_EMBEDDING_MODEL,
)
from interlock.nodes.clients.models.local.english import is_english
from interlock.server.testing import Server

# A graph that answers with the names of the modules that its server has imported.
MODULES = """
import sys
from langgraph.graph import MessagesState, StateGraph

graph = StateGraph(MessagesState)
graph.add_node("list", lambda _: {"messages": [("ai", " ".join(sys.modules))]})
graph.set_entry_point("list")
"""
# A remark, another on a different subject, and a question that has none of the first one's words.
REMARKS = {
    "en": ("My beagle is called Rex.", "The invoice went out in March.", "Which pet do I own?"),
    "zh": ("我家的小狗叫旺财。", "发票三月份已经寄出。", "我养了什么宠物？"),
    "ru": ("Мою собаку зовут Рекс.", "Счёт отправили в марте.", "Какой у меня питомец?"),
    "ja": (
        "うちの犬はポチといいます。",
        "請求書は三月に送付済みです。",
        "ペットは何？",
    ),
}


@pytest.fixture(scope="module")
def english_model():
    return local_model(DEFAULT_EMBEDDING_MODEL)


@pytest.fixture(scope="module")
def default_env(model_env, english_model):
    if not hub.cached(MULTILINGUAL_EMBEDDING_MODEL, "model.safetensors"):
        local_model(MULTILINGUAL_EMBEDDING_MODEL)
    return {name: value for name, value in model_env.items() if name != "INTERLOCK_EMBEDDINGS"}


@pytest.fixture(scope="module")
def server(tmp_path_factory, default_env):
    with Server(tmp_path_factory.mktemp("languages"), env=default_env) as server:
        yield server


def routed_to(admin, message):
    return ok(admin.post("/api/agents/shop/route", json={"message": message}))["agent"]


def misrouted(admin, language):
    return [text for text, member in requests_in(language) if routed_to(admin, text) != member]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_team_that_is_described_in_english_routes_every_language_as_well(admin, language):
    save_shop(admin, "en")
    assert misrouted(admin, language) == []


@pytest.mark.parametrize("language", ["zh", "ru", "ja"])
def test_a_team_in_another_language_routes_that_language_and_english(admin, language):
    save_shop(admin, language)
    assert misrouted(admin, language) + misrouted(admin, "en") == []


@pytest.mark.parametrize("language", LANGUAGES)
def test_follow_ups_stay_and_requests_move(admin, model, language):
    save_shop(admin)
    model.otherwise("OK")
    conversation = str(uuid.uuid4())
    for (request, member), follow_up in zip(
        requests_in(language)[::2], FOLLOW_UPS[language], strict=False
    ):
        for message in (request, follow_up):
            task = admin.say("shop", message, conversation_id=conversation)
            assert task["metadata"].get("resolvedBy") == member, message


def test_a_request_is_read_beside_a_long_english_paste(admin):
    save_shop(admin)
    pasted = "The quick brown fox jumps over a lazy dog. " * 930
    assert routed_to(admin, f"我的快递到现在还没送到。\n{pasted}") == "shipping"


@pytest.mark.parametrize("told_in", REMARKS)
def test_a_remark_is_recalled_by_meaning_in_any_language(admin, model, told_in):
    admin.save("pal", type="context", memory=True)
    pet, invoice, _ = REMARKS[told_in]
    for remark in (pet, invoice):
        briefing(admin, model, "pal", remark)
    for _, _, question in REMARKS.values():
        prompt = briefing(admin, model, "pal", question)
        assert (pet in prompt, invoice in prompt) == (True, False), question


def test_a_memory_without_a_vector_gets_one_from_the_model_that_reads_it(server, admin, model):
    admin.save("pal", type="context", memory=True)
    pet = REMARKS["zh"][0]
    briefing(admin, model, "pal", pet)
    with database_of(server) as db:
        db.execute("UPDATE memories SET multilingual_embedding = NULL WHERE org = %s", [admin.org])
    assert pet in briefing(admin, model, "pal", REMARKS["en"][2])


def test_a_memory_that_has_only_an_english_vector_is_found_in_its_language(server, admin, model):
    """That is how release 0.1.0 stored every memory."""
    admin.save("pal", type="context", memory=True)
    pet, _, question = REMARKS["ru"]
    briefing(admin, model, "pal", pet)
    with database_of(server) as db:
        db.execute(
            """UPDATE memories SET embedder = %s, embedding = %s, multilingual_embedding = NULL
            WHERE org = %s""",
            [f"local:{DEFAULT_EMBEDDING_MODEL}/384", bytes(768), admin.org],
        )
    assert pet in briefing(admin, model, "pal", question)


@pytest.mark.parametrize(
    ("form", "rule", "question"),
    [
        (
            "表格{n}存放在{n}号柜，每季度审核一次。",
            "周五可以带狗来办公室。",
            "宠物能进公司吗？",
        ),
        (
            "Форма {n} хранится в шкафу {n} и проверяется раз в квартал.",
            "По пятницам сотрудники могут приводить в офис собаку.",
            "Пустят ли моего щенка?",
        ),
        ("様式{n}は棚{n}に保管し、四半期ごとに見直す。", "金曜日は犬を連れて出社できる。", "Pets?"),
    ],
)
def test_knowledge_is_found_by_meaning(admin, model, form, rule, question):
    sections = [form.format(n=n) for n in range(80)]
    sections.insert(60, rule)
    knowledge = "".join(f"## {at}\n\n{text}\n\n" for at, text in enumerate(sections))
    admin.save("desk", type="context", knowledge=knowledge, model={"context_tokens": 1500})
    prompt = briefing(admin, model, "desk", question)
    assert rule in prompt
    assert len(prompt) < len(knowledge) / 2


def test_english_knowledge_answers_a_question_in_another_language(admin, model):
    knowledge = HANDBOOK[12_000:18_000]
    admin.save("desk", type="context", knowledge=knowledge, model={"context_tokens": 1500})
    assert "Fridays" in briefing(admin, model, "desk", "可以带宠物上班吗？")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("4711", True),
        ("refnd plz", True),
        ("Book a table at Café de la Paix for José", True),
        ("Send it to Jürgen Müller in Düsseldorf", True),
        ("Mail wang@example.de about https://example.de/der/die/das", True),
        ("What does 你好 mean in my contract?", True),
        ("I want a hat", True),
        ("退款", False),
        ("где заказ", False),
        ("Wo ist mein Paket", False),
        ("Mein Paket hat Verspätung", False),
        ("¿Alguna novedad?", False),
        ("je veux annuler ma commande", False),
        ("quiero cancelar mi pedido", False),
        ("Gdzie jest moja paczka?", False),
        ("Tôi muốn hoàn tiền", False),
    ],
)
def test_which_texts_the_english_model_reads(english_model, text, expected):
    assert is_english(text, english_model.has_word) == expected


def test_each_model_is_loaded_only_by_the_first_text_that_needs_it(tmp_path, default_env, model):
    (tmp_path / "modules.py").write_text(MODULES)
    config = tmp_path / "langgraph.json"
    config.write_text(json.dumps({"graphs": {"modules": "./modules.py:graph"}}))
    with Server(tmp_path / "data", ["--config", str(config)], default_env) as server:
        admin = Org(server).admin

        def loaded():
            """Only the multilingual model needs `onnx`."""
            return {"onnxruntime", "onnx"} & set(admin.say("modules", "?")["content"].split())

        save_shop(admin)
        admin.save("pal", type="context", memory=True, knowledge=HANDBOOK[:1000])
        assert loaded() == set()
        assert misrouted(admin, "en") == []
        for message in REMARKS["en"]:
            briefing(admin, model, "pal", message)
        assert loaded() == {"onnxruntime"}
        routed_to(admin, "我的包裹在哪里？")
        assert loaded() == {"onnxruntime", "onnx"}


def test_without_the_multilingual_model_tasks_still_complete(tmp_path, default_env, model):
    """As on a machine that has only the English model, and cannot reach the hub."""
    repo = "models--" + DEFAULT_EMBEDDING_MODEL.replace("/", "--")
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub" / repo).symlink_to(Path(HF_HUB_CACHE) / repo)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        offline = {
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
        }
        with Server(tmp_path / "data", env=default_env | offline) as server:
            admin = Org(server).admin
            save_shop(admin, "ru")
            admin.save("pal", type="context", memory=True)
            assert routed_to(admin, "Моя посылка задерживается") == "shipping"
            briefing(admin, model, "pal", "Мою собаку зовут Рекс.")
            assert "Рекс" in briefing(admin, model, "pal", "Чем кормить собак?")
            assert server.output.count(MULTILINGUAL_EMBEDDING_MODEL) == 1
