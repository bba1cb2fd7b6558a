// node client.mjs SCENARIO, with INTERLOCK_URL and INTERLOCK_TOKEN set. A failure throws.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@langchain/langgraph-sdk";
import { StreamController } from "@langchain/langgraph-sdk/stream";
import { StreamOrchestrator } from "@langchain/langgraph-sdk/ui";
import WebSocket from "ws";

const { INTERLOCK_URL: apiUrl, INTERLOCK_TOKEN: apiKey } = process.env;
const client = new Client({ apiUrl, apiKey });
const question = { question: "approve?", action: "drafted pay" };
const ask = () => ({ messages: [{ type: "human", content: "add" }] });

async function all(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

async function until(check) {
  while (!check()) await sleep(20);
}

async function runs() {
  const options = { input: { n: 3 }, streamMode: ["messages-tuple"] };
  const tokens = await all(client.runs.stream(null, "tokens", options));
  const text = (parts) => parts.filter((p) => p.event === "messages").map((p) => p.data[0].content);
  assert.equal(text(tokens).join(""), "t0 t1 t2 ");
  const rest = client.runs.joinStream(null, tokens[0].data.run_id, { lastEventId: tokens[1].id });
  assert.equal(text(await all(rest)).join(""), "t1 t2 ");

  const { thread_id } = await client.threads.create();
  const paused = await all(client.runs.stream(thread_id, "nested", { input: { action: "pay" } }));
  const [interrupt] = paused.at(-1).data.__interrupt__;
  assert.deepEqual(interrupt.value, question);
  const command = { resume: { [interrupt.id]: "yes" } };
  const done = await all(client.runs.stream(thread_id, "nested", { command }));
  assert.equal(done.at(-1).data.decision, "yes");
  await assert.rejects(client.runs.wait(thread_id, "nested", { command }), /409/);

  const batch = [{ assistantId: "steps", input: { count: 1 }, onCompletion: "keep" }];
  const [run] = await client.runs.createBatch(batch);
  assert.deepEqual(await client.runs.join(run.thread_id, run.run_id), { count: 11 });
  assert.deepEqual(await client.runs.wait(null, "obedient", { input: { result: null } }), {});
}

async function protocol(transport) {
  const headers = { Authorization: `Bearer ${apiKey}` };
  const webSocketFactory = (url) => new WebSocket(url, { headers });
  const via = transport === "sse" ? client : new Client({ apiUrl, apiKey: null });
  const open = (assistantId) => via.threads.stream({ assistantId, transport, webSocketFactory });

  const adder = open("adder");
  const started = adder.run.start({ input: ask() });
  const [messages, calls] = await Promise.all([all(adder.messages), all(adder.toolCalls), started]);
  assert.equal(await messages.at(-1).text, "It is 3");
  assert.deepEqual([calls[0].name, calls[0].input], ["add", { a: 1, b: 2 }]);
  assert.equal((await adder.output).messages.length, 4);
  await adder.close();

  const nested = open("nested");
  await nested.run.start({ input: { action: "pay" } });
  await until(() => nested.interrupted);
  const [{ interruptId, payload, namespace }] = nested.interrupts;
  assert.deepEqual(payload, question);
  const events = [];
  nested.onEvent((event) => events.push(event));
  const answer = { interrupt_id: interruptId, namespace, response: "yes" };
  await nested.input.respond(answer);
  const last = (method) => events.findLast((e) => e.method === method && !e.params.namespace.length);
  await until(() => last("lifecycle")?.params.data.event === "completed");
  assert.equal(last("values").params.data.decision, "yes");
  await assert.rejects(nested.input.respond(answer), { code: "no_such_interrupt" });
  await nested.close();
}

// What `useStream` of @langchain/react is built on.
async function controller() {
  const stream = new StreamController({ client, assistantId: "nested" });
  const stop = stream.activate();
  const now = () => stream.rootStore.getSnapshot();
  await stream.submit({ action: "pay" });
  await until(() => now().interrupt);
  assert.deepEqual(now().interrupt.value, question);
  await stream.respond("yes");
  await until(() => now().values.log?.length === 2 && !now().isLoading);
  assert.deepEqual([now().values.decision, now().interrupts, now().error], ["yes", [], undefined]);
  stop();

  const chat = new StreamController({ client, assistantId: "adder" });
  chat.activate();
  for (const length of [4, 8]) {
    await chat.submit(ask());
    await until(() => chat.rootStore.getSnapshot().messages.length === length);
  }
  assert.equal(chat.rootStore.getSnapshot().messages.at(-1).text, "It is 3");
}

// What `useStream` of @langchain/langgraph-sdk/react is built on.
async function orchestrator() {
  const stream = new StreamOrchestrator(
    { assistantId: "nested", fetchStateHistory: true },
    { getClient: () => client, getAssistantId: () => "nested", getMessagesKey: () => "messages" },
  );
  stream.trackStreamMode("values");
  await stream.submit({ action: "pay" });
  await until(() => stream.interrupt && !stream.isLoading);
  assert.deepEqual(stream.interrupt.value, question);
  await stream.submit(null, { command: { resume: "yes" } });
  await until(() => stream.error || stream.values.log?.length === 2);
  assert.deepEqual([stream.error, stream.values.decision], [undefined, "yes"]);
}

const scenarios = {
  runs,
  sse: () => protocol("sse"),
  websocket: () => protocol("websocket"),
  controller,
  orchestrator,
};
await scenarios[process.argv[2]]();
console.log("passed");
process.exit(0);
