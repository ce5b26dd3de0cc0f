// An agent on chat completions, with no packages. Its one tool runs a shell command.
import { spawnSync } from "node:child_process";

const parameters = { type: "object", properties: { command: { type: "string" } }, required: ["command"] };
const tools = [{ type: "function", function: { name: "bash", description: "Run a shell command.", parameters } }];
const messages = [
  { role: "system", content: "You work in a git repository." },
  { role: "user", content: process.argv[2] ?? "Add a note, commit it and announce it." },
];

async function ask() {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json", authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
    body: JSON.stringify({ model: "gpt-4o", messages, tools }),
  });
  if (!response.ok) throw new Error(`${response.status}: ${await response.text()}`);
  return (await response.json()).choices[0].message;
}

function bash({ command }) {
  const { status, stdout, stderr } = spawnSync("bash", ["-c", command], { encoding: "utf8" });
  return `exit ${status}\n${stdout}${stderr}`;
}

let answer = await ask();
while (answer.tool_calls?.length) {
  messages.push(answer);
  for (const call of answer.tool_calls) {
    messages.push({ role: "tool", tool_call_id: call.id, content: bash(JSON.parse(call.function.arguments)) });
  }
  answer = await ask();
}
console.log(answer.content);
