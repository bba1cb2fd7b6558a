"""The local chat and embedding models, for real: only the hub is ever faked."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal, TypeVar

import httpx
import numpy as np
import platformdirs
import psutil
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, SecretStr
from support.waiting import eventually

from interlock.nodes.clients.models.local.chat import DEFAULT_CHAT_MODEL, LocalChatServer
from interlock.nodes.clients.models.local.embeddings import DEFAULT_EMBEDDING_MODEL, LocalEmbeddings
from interlock.nodes.clients.models.local.weights import find_gguf
from interlock.nodes.clients.models.providers import BUILT_IN_MODEL, Providers
from interlock.nodes.clients.outbound import Outbound
from interlock.state.base.errors import ModelError
from interlock.state.base.settings import Settings

T = TypeVar("T")

CACHE = platformdirs.user_cache_path("interlock") / "models"
PRELUDE = f"""
import importlib.util, sys
from pathlib import Path
# Without running the package's __init__, which imports LangGraph and takes seconds.
sys.modules["interlock.nodes"] = importlib.util.module_from_spec(
    importlib.util.find_spec("interlock.nodes")
)
from interlock.nodes.clients.models.local.chat import DEFAULT_CHAT_MODEL, LocalChatServer
from interlock.nodes.clients.models.local.weights import find_gguf
CACHE = Path({str(CACHE)!r})
"""
EMBEDDINGS = "from interlock.nodes.clients.models.local.embeddings import *\n"


def obtain(load: Callable[[], T]) -> T:
    try:
        return load()
    except ModelError as error:
        if os.environ.get("CI") or not any(why in str(error) for why in ("the hub ", "extra")):
            raise
        pytest.skip(f"The model cannot be had: {error}")


@pytest.fixture(scope="module")
def local_chat() -> Iterator[LocalChatServer]:
    with closing(obtain(lambda: LocalChatServer(DEFAULT_CHAT_MODEL, CACHE))) as server:
        yield server


@pytest.fixture(scope="module")
def local_embeddings() -> LocalEmbeddings:
    return obtain(lambda: LocalEmbeddings(DEFAULT_EMBEDDING_MODEL))


@pytest.fixture
def local_extra() -> None:
    if not os.environ.get("CI"):
        pytest.importorskip("xllamacpp", reason="The local extra is not installed.")


def client_of(server: LocalChatServer) -> ChatOpenAI:
    return ChatOpenAI(
        model="local",
        base_url=server.base_url,
        api_key=SecretStr(server.api_key),
        temperature=0,
        max_completion_tokens=24,
        stream_usage=True,
    )


def run_python(code: str, **env: str) -> subprocess.CompletedProcess[str]:
    """Run `code` in a new process, since the hub's client reads its settings at import."""
    command = [sys.executable, "-c", PRELUDE + code]
    return subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=90, check=False
    )


@contextmanager
def fake_hub(
    repos: dict[str, dict[str, bytes]], home: Path
) -> Iterator[tuple[dict[str, str], list[str]]]:
    """Yield the environment that points at a hub on loopback, and the requests that it gets."""
    requests: list[str] = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            requests.append(f"{self.command} {self.path}")
            path = self.path.partition("?")[0].removeprefix("/api/models")
            _, owner, model, *rest = path.split("/")
            files = repos.get(f"{owner}/{model}")
            if files is None:
                body = b""
            elif not rest:
                listing = [{"rfilename": name} for name in files]
                body = json.dumps({"id": path, "siblings": listing}).encode()
            else:
                body = files["/".join(rest[2:])]
            self.send_response(404 if files is None else 200)
            if files is None:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", f'"{len(body)}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {"HF_ENDPOINT": endpoint, "HF_HOME": str(home), "HF_TOKEN": ""}, requests
        finally:
            server.shutdown()


def tiny_llama(**overrides: object) -> dict[str, bytes]:
    """A repo that converts in milliseconds. It has one tensor, so it cannot be served."""
    config = {
        "model_type": "llama",
        "vocab_size": 4,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
    }
    tokenizer = {
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    }
    tensor = {"dtype": "F16", "shape": [4, 32], "data_offsets": [0, 256]}
    header = json.dumps({"model.embed_tokens.weight": tensor}).encode()
    weights = np.ones((4, 32), "<f2").tobytes()
    return {
        "config.json": json.dumps(config | overrides).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": len(header).to_bytes(8, "little") + header + weights,
    }


def test_a_reply_streams_with_its_usage(local_chat: LocalChatServer) -> None:
    chunks = list(client_of(local_chat).stream("What is the capital of France?"))

    assert "Paris" in "".join(chunk.text for chunk in chunks)
    assert sum(bool(chunk.text) for chunk in chunks) > 1
    [usage] = [chunk.usage_metadata for chunk in chunks if chunk.usage_metadata]
    assert usage["input_tokens"] > 0 and usage["output_tokens"] > 0


def test_more_requests_than_slots_each_follow_their_schema(local_chat: LocalChatServer) -> None:
    class Answer(BaseModel):
        colour: Literal["red", "green", "blue"]

    model = client_of(local_chat).with_structured_output(Answer, method="json_schema")

    answers = asyncio.run(model.abatch([f"What colour is {x}?" for x in ("grass", "blood", "sky")]))

    assert [type(answer) for answer in answers] == [Answer] * 3


def test_the_server_is_private(local_chat: LocalChatServer) -> None:
    url = httpx.URL(local_chat.base_url)
    key = {"Authorization": f"Bearer {local_chat.api_key}"}

    keyless = httpx.post(f"{url}/chat/completions", json={}, headers={"Origin": "http://a.test"})

    assert (url.host, url.path) == ("127.0.0.1", "/v1")
    assert keyless.status_code == 401
    assert not keyless.headers.get("Access-Control-Allow-Origin")
    assert httpx.get(url.join("/"), headers=key).status_code == 404


def test_a_prompt_beyond_the_context_is_refused(local_chat: LocalChatServer) -> None:
    with pytest.raises(Exception, match=f"context size \\({local_chat.context_tokens} tokens"):
        client_of(local_chat).invoke("word " * local_chat.context_tokens)


def test_closing_a_server_leaves_another_serving(local_chat: LocalChatServer) -> None:
    other = LocalChatServer(str(find_gguf(DEFAULT_CHAT_MODEL, CACHE)), CACHE)

    other.close()
    other.close()

    assert other.api_key != local_chat.api_key
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{other.base_url}/models")
    assert client_of(local_chat).invoke("Hello", max_tokens=2).text


@pytest.mark.usefixtures("local_chat")
def test_a_model_whose_process_was_killed_is_started_again() -> None:
    settings = Settings(cache_dir=CACHE.parent)
    earlier = set(psutil.Process().children())
    with closing(Providers(settings, None, None, Outbound(settings))) as providers:
        with asyncio.Runner() as runner:
            runner.run(providers.endpoint("org", BUILT_IN_MODEL))
            [child] = set(psutil.Process().children()) - earlier
            child.kill()
            eventually(lambda: child.status() == psutil.STATUS_ZOMBIE and child.num_threads() == 1)
            endpoint = runner.run(providers.endpoint("org", BUILT_IN_MODEL))

        assert httpx.get(f"{endpoint.base_url}/models", headers=endpoint.headers).is_success


@pytest.mark.usefixtures("local_chat")
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("server.close()", 0),
        ("", 0),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
        ("signal.raise_signal(signal.SIGINT); handled.wait()", 0),
    ],
    ids=["closed", "never closed", "terminated", "own signal handler"],
)
def test_the_process_exits_quietly_in_the_middle_of_a_reply(ending: str, status: int) -> None:
    done = run_python(f"""
import signal, threading, httpx
from concurrent.futures import ThreadPoolExecutor
handled = threading.Event()
signal.signal(signal.SIGINT, lambda *_: handled.set())
server = ThreadPoolExecutor().submit(LocalChatServer, DEFAULT_CHAT_MODEL, CACHE).result()
client = httpx.Client(headers={{"Authorization": "Bearer " + server.api_key}}, timeout=60)
endless = {{"prompt": "Once", "stream": True, "ignore_eos": True}}
request = client.build_request("POST", server.base_url + "/completions", json=endless)
lines = client.send(request, stream=True).iter_lines()
next(lines)
{ending}
""")

    assert (done.returncode, done.stdout, done.stderr) == (status, "", "")


@pytest.mark.usefixtures("local_chat", "local_embeddings")
def test_cached_models_load_without_a_request(tmp_path: Path) -> None:
    load = "LocalChatServer(DEFAULT_CHAT_MODEL, CACHE); LocalEmbeddings(DEFAULT_EMBEDDING_MODEL)"
    load += "; assert 'xllamacpp' not in sys.modules"  # its load would hold this process's GIL
    with fake_hub({}, tmp_path) as (env, requests):
        done = run_python(EMBEDDINGS + load, HF_ENDPOINT=env["HF_ENDPOINT"], HF_TOKEN="")

    assert (done.returncode, requests) == (0, []), done.stderr


@pytest.mark.usefixtures("local_extra")
def test_two_processes_download_and_convert_once(tmp_path: Path) -> None:
    cache = tmp_path / "models"
    code = f"assert find_gguf('a/b', Path({str(cache)!r})).read_bytes()[:4] == b'GGUF'"
    with fake_hub({"a/b": tiny_llama()}, tmp_path) as (env, requests), ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: run_python(code, **env), range(2)))

    assert [done.returncode for done in results] == [0, 0], results
    assert sum("happens once" in done.stderr for done in results) == 1
    assert requests.count("GET /a/b/resolve/main/model.safetensors") == 1
    assert all("/a/b" in request for request in requests)
    assert [path.name for path in cache.iterdir() if path.suffix != ".lock"] == ["a--b.gguf"]


@pytest.mark.usefixtures("local_extra")
def test_a_repo_of_gguf_files_gives_the_named_or_the_preferred_one(tmp_path: Path) -> None:
    files = {"a-mmproj-Q4_K_M.gguf": b"projector", "m-F16.gguf": b"big", "m-Q4_K_M.gguf": b"small"}
    with fake_hub({"a/b": files}, tmp_path) as (env, _):
        done = run_python(
            f"for name in 'a/b', 'a/b/m-F16.gguf':\n"
            f"    print(find_gguf(name, Path({str(tmp_path)!r})).read_text())",
            **env,
        )

    assert done.stdout.split() == ["small", "big"], done.stderr


@pytest.mark.usefixtures("local_extra")
def test_a_repo_that_cannot_be_served_is_refused_with_the_reason(tmp_path: Path) -> None:
    cut = tiny_llama()
    cut["model.safetensors"] = cut["model.safetensors"][:-9]
    repos = {
        "a/mamba": tiny_llama(model_type="mamba"),
        "a/yarn": tiny_llama(rope_scaling={"rope_type": "yarn"}),
        "a/empty": {"README.md": b"Nothing"},
        "a/cut": cut,
    }
    reasons = {
        "a/mamba": "architecture 'mamba'",
        "a/yarn": "RoPE scaling 'yarn'",
        "a/empty": "holds neither",
        "a/empty/m.gguf": "has no whole model m.gguf",
        "a/cut": "model.safetensors is cut short",
        "a/unknown": "the hub has no model a/unknown",
    }
    with fake_hub(repos, tmp_path) as (env, requests):
        done = run_python(
            f"for name in {list(reasons)}:\n"
            f"    try: LocalChatServer(name, Path({str(tmp_path)!r}))\n"
            f"    except Exception as error: print(type(error).__name__, error)",
            **env,
        )

    for message, reason in zip(done.stdout.splitlines(), reasons.values(), strict=True):
        assert message.startswith("ModelError") and reason in message
        assert "INTERLOCK_MODEL" in message
    assert not any("mamba/resolve/main/model" in request for request in requests)
    assert not list(tmp_path.glob("*.gguf"))


def load_both(cache: Path, before: str = "", **env: str) -> list[str]:
    """The errors from loading a chat model and an embedding model that cannot be had."""
    done = run_python(
        f"{EMBEDDINGS}{before}\n"
        f"for load in lambda n: LocalChatServer(n, Path({str(cache)!r})), LocalEmbeddings:\n"
        f"    try: load('a/b')\n"
        f"    except Exception as error: print(type(error).__name__, error)",
        **env,
    )
    chat, embeddings = messages = done.stdout.splitlines()
    assert chat.startswith("ModelError") and "INTERLOCK_MODEL" in chat
    assert embeddings.startswith("ModelError") and "INTERLOCK_EMBEDDINGS" in embeddings
    return messages


@pytest.mark.usefixtures("local_extra")
def test_an_unreachable_hub_is_named(tmp_path: Path) -> None:
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        messages = load_both(tmp_path, HF_ENDPOINT=endpoint, HF_HOME=str(tmp_path), HF_TOKEN="")

    assert all(f"{endpoint} cannot be reached" in message for message in messages)


def test_the_modules_import_without_the_extra_and_then_ask_for_it(tmp_path: Path) -> None:
    extra = ["gguf", "huggingface_hub", "onnxruntime", "tokenizers", "xllamacpp"]
    hide = f"assert not sys.modules.keys() & {extra}; sys.modules.update(dict.fromkeys({extra}))"

    assert all("`local` extra" in message for message in load_both(tmp_path, hide))


@pytest.mark.usefixtures("local_extra")
@pytest.mark.parametrize(
    ("content", "reason"),
    [(None, "no such file"), (b"text", "not a GGUF file"), (b"GGUF\x03\0\0\0cut", "damaged")],
)
def test_a_bad_chat_file_is_explained(tmp_path: Path, content: bytes | None, reason: str) -> None:
    path = tmp_path / "model.gguf"
    if content is not None:
        path.write_bytes(content)

    with pytest.raises(ModelError, match=f"{reason}.*INTERLOCK_MODEL"):
        LocalChatServer(str(path), tmp_path)


@pytest.mark.usefixtures("local_extra")
def test_a_gguf_file_of_an_unknown_architecture_is_refused_by_name(tmp_path: Path) -> None:
    from gguf import GGUFWriter

    with closing(GGUFWriter(tmp_path / "model.gguf", "abacus")) as writer:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()

    with pytest.raises(ModelError, match=r"architecture \('abacus'\)"):
        LocalChatServer(str(tmp_path / "model.gguf"), tmp_path)


def test_similar_texts_get_close_unit_vectors(local_embeddings: LocalEmbeddings) -> None:
    texts = ["I want my money back", "Please refund my order", "Will it rain tomorrow?"]

    money, refund, rain = vectors = np.array(local_embeddings.embed_documents(texts))

    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert money @ refund > money @ rain + 0.3


def test_a_vector_ignores_its_batch_and_other_threads(local_embeddings: LocalEmbeddings) -> None:
    alone = local_embeddings.embed_query("refund")
    batches = [["refund", "a much longer text " * length] for length in range(16)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(local_embeddings.embed_documents, batches))

    assert all(vectors[0] == alone for vectors in results)


def test_long_empty_and_broken_texts_are_embedded(local_embeddings: LocalEmbeddings) -> None:
    texts = ["word " * 600, "word " * 1_000_000, "", "nul \0 and half a pair \ud83d"]

    vectors = local_embeddings.embed_documents(texts)

    assert vectors[0] == vectors[1]
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert local_embeddings.embed_documents([]) == []


def test_embeddings_load_from_a_folder(local_embeddings: LocalEmbeddings, tmp_path: Path) -> None:
    from huggingface_hub import try_to_load_from_cache

    def link(source: str, name: str) -> None:
        (tmp_path / name).symlink_to(str(try_to_load_from_cache(DEFAULT_EMBEDDING_MODEL, source)))

    link("tokenizer.json", "tokenizer.json")
    with pytest.raises(ModelError, match=r"needs both model\.onnx.*INTERLOCK_EMBEDDINGS"):
        LocalEmbeddings(str(tmp_path))
    (tmp_path / "model.onnx").write_text("not a network")
    with pytest.raises(ModelError, match=r"model\.onnx.*INTERLOCK_EMBEDDINGS"):
        LocalEmbeddings(str(tmp_path))
    link("onnx/model_quantized.onnx", "model_quantized.onnx")

    assert LocalEmbeddings(str(tmp_path)).embed_query("hi") == local_embeddings.embed_query("hi")
