// A stand-in for OpenCode, of the version given as the argument, that runs our real plugin.
// It prints the environment that our server would get, and then one line for each line that it
// reads, and one for each turn that the plugin starts or interrupts.
import { EventEmitter, on } from "node:events"
import { createInterface } from "node:readline"
import plugin from "./plugin.mjs"
import window from "./tui.mjs"

const say = (data) => console.log(JSON.stringify(data))
const entry = { environment: { MINE: "1" } }
const events = new EventEmitter()
const windows = new Map()

// A subagent's session is called `parent/child` here.
async function get(id) {
  if (id === "deleted") throw new Error("no such session")
  return { id, parentID: id.split("/").slice(0, -1).join("/") || undefined }
}

let hooks
if (process.argv[2] === "1") {
  const session = {
    get: async ({ path }) => ({ data: await get(path.id) }),
    messages: async () => ({ data: [{ info: { role: "user", agent: "stored" } }, { info: {} }] }),
    abort: async ({ path }) => ({ data: say({ interrupted: path.id }) }),
    promptAsync: async ({ path, body: { agent, parts } }) => ({
      data: say({ session: path.id, text: parts[0].text, agent }),
    }),
  }
  await plugin.setup({})
  hooks = await plugin.server({ client: { session } })
  await hooks.config({ mcp: { "agent-rooms": entry } })
} else {
  let onPrompt, statuses
  const dispose = await plugin.setup({
    mcp: {
      transform: async (edit) => edit({ get: () => entry, update: (_, how) => how(entry) }),
      list: async () => ({ data: [{ name: "agent-rooms", status: { status: statuses.shift() } }] }),
    },
    tool: { list: async () => [{ id: statuses.shift() }] },
    session: {
      hook: async (_, hook) => (onPrompt = hook),
      get: ({ sessionID }) => get(sessionID),
      interrupt: async ({ sessionID }) => say({ interrupted: sessionID }),
      prompt: async ({ sessionID, text }) => say({ session: sessionID, text }),
    },
    event: {
      async *subscribe() {
        for await (const [event] of on(events, "event")) yield event
      },
    },
  })
  hooks = { dispose, event: ({ event }) => events.emit("event", { ...event, data: event.properties }) }
  // Each look at our server's status, or at the tools, takes one answer from the list.
  hooks.prompt = (list) => ((statuses = list), onPrompt())
  hooks.open = (sessionID) => {
    const ui = { router: { current: () => ({ sessionID }) }, tabs: { enabled: () => false } }
    windows.set(sessionID, window.setup({ ui }))
  }
  hooks.close = (sessionID) => windows.get(sessionID)()
}

say(entry)
for await (const line of createInterface({ input: process.stdin })) {
  const [hook, ...given] = JSON.parse(line)
  await hooks[hook](...given)
  say({ done: given })
}
