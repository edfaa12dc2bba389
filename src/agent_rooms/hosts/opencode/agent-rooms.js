// Installed by agent-rooms setup. It lets the agent-rooms server reach OpenCode's sessions.
// Version 1 of OpenCode calls `server`, and version 2 calls `setup`.
//
// The server connects to a socket, sends one line of JSON, {"ask": …, "session": …, "text": …}, and
// gets {"ok": true, "answer": …} or {"ok": false, "error": …} back. It can ask for:
//   prompt     Start a turn with the text. An empty text only checks.
//   activity   Return working, idle, blocked or failed.
//   interrupt  End the running turn, and return true if there was one.
//   main       Return a subagent's top-level session, or else this one.
import { mkdtempSync, rmSync } from "node:fs"
import net from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"

const NAME = "agent-rooms"

// Session states, tracked from events. `host` holds the version-specific calls.
class Sessions {
  states = new Map()
  // The session behind each permission prompt or question that is waiting for the user.
  dialogs = new Map()

  constructor(host) {
    this.host = host
  }

  ended(session, state) {
    this.states.set(session, state)
    for (const [dialog, owner] of this.dialogs) if (owner === session) this.dialogs.delete(dialog)
  }

  async main(session) {
    const { parentID } = await this.host.get(session)
    return parentID ? this.main(parentID) : session
  }

  async activity(session) {
    for (const owner of this.dialogs.values()) {
      if ((await this.main(owner).catch(() => owner)) === session) return "blocked"
    }
    return this.states.get(session) ?? "idle"
  }

  async prompt(session, text) {
    await this.host.get(session) // This fails if the session has been deleted.
    if (!text) return
    // Set this now: the server may ask for the activity before the turn's first event.
    const before = this.states.get(session)
    this.states.set(session, "working")
    try {
      await this.host.prompt(session, text)
    } catch (error) {
      if (before !== "working") this.states.set(session, before)
      throw error
    }
  }

  async interrupt(session) {
    const isInATurn = ["working", "blocked"].includes(await this.activity(session))
    if (isInATurn) await this.host.interrupt(session)
    return isInATurn
  }

  async answer({ ask, session, text }) {
    session ||= this.host.usualSession?.()
    if (!session) throw new Error("no session has spoken yet")
    if (ask === "prompt") return this.prompt(session, text)
    if (ask === "activity") return this.activity(session)
    if (ask === "interrupt") return this.interrupt(session)
    if (ask !== "main") throw new Error(`this plugin cannot answer ${ask}`)
    // The session is calling a tool, in a turn that may have begun before this plugin was loaded.
    if (!this.states.has(session)) this.states.set(session, "working")
    return this.main(session)
  }
}

function listen(sessions) {
  const folder = mkdtempSync(join(tmpdir(), `${NAME}-`))
  const address = join(folder, "wake.sock")

  async function reply(line) {
    try {
      return { ok: true, answer: await sessions.answer(JSON.parse(line)) }
    } catch (error) {
      return { ok: false, error: String(error?.message || JSON.stringify(error)) }
    }
  }

  const listener = net.createServer((connection) => {
    let line = ""
    connection.setEncoding("utf8")
    connection.on("error", () => connection.destroy())
    connection.on("data", async (chunk) => {
      line += chunk
      if (line.endsWith("\n")) connection.end(JSON.stringify(await reply(line)) + "\n")
    })
  })
  listener.on("error", () => {}).listen(address).unref() // With no socket, agents are pull only.

  function close() {
    listener.close()
    rmSync(folder, { recursive: true, force: true })
  }
  return { address, close }
}

async function server({ client }) {
  const call = async (method, id, more) =>
    (await client.session[method]({ path: { id }, throwOnError: true, ...more })).data
  // Each session's last agent and model. A prompt with no agent would turn Plan into Build.
  const modes = new Map()
  // The session to wake when the server does not name one.
  let usual

  async function modeOf(session) {
    if (modes.has(session)) return modes.get(session)
    const last = (await call("messages", session)).findLast(({ info }) => info.role === "user")?.info
    return { agent: last?.agent, model: last?.model, variant: last?.variant ?? last?.model?.variant }
  }

  const sessions = new Sessions({
    usualSession: () => usual,
    get: (session) => call("get", session),
    interrupt: (session) => call("abort", session),
    async prompt(session, text) {
      const body = { ...(await modeOf(session)), parts: [{ type: "text", text }] }
      await call("promptAsync", session, { body })
    },
  })
  const { address, close } = listen(sessions)

  return {
    dispose: async () => close(),
    async config(settings) {
      for (const ours of [settings.mcp?.[NAME], settings.mcp?.servers?.[NAME]]) {
        if (ours) ours.environment = { ...ours.environment, AGENT_ROOMS_WAKE_SOCKET: address }
      }
    },
    async "chat.message"(input, { message: { agent, model } }) {
      modes.set(input.sessionID, { agent, model, variant: input.variant })
      usual ??= input.sessionID
    },
    async "tool.execute.before"({ tool, sessionID }, { args }) {
      if (!tool.startsWith(`${NAME}_`)) return
      // Version 1 does not tell a server who calls. The server takes this argument out again.
      if (args) args._session = sessionID
      if (tool !== `${NAME}_register_name`) return
      if ((await sessions.main(sessionID).catch(() => sessionID)) === sessionID) usual = sessionID
    },
    async event({ event: { type, properties } }) {
      const { sessionID, id, requestID, status, error } = properties ?? {}
      if (type === "session.status" && status.type !== "idle") {
        sessions.states.set(sessionID, "working")
      } else if (type === "session.status" && sessions.states.get(sessionID) !== "failed") {
        sessions.ended(sessionID, "idle")
      } else if (type === "session.error" && error?.name !== "MessageAbortedError") {
        sessions.ended(sessionID, "failed")
      } else if (/^(permission|question)\.asked$/.test(type)) {
        sessions.dialogs.set(id, sessionID)
      } else if (/^(permission|question)\.(replied|rejected)$/.test(type)) {
        sessions.dialogs.delete(requestID)
      }
    },
  }
}

async function setup({ mcp, session, event }) {
  if (!mcp) return // Version 1 calls this too, without `mcp`.
  const sessions = new Sessions({
    get: (sessionID) => session.get({ sessionID }),
    interrupt: (sessionID) => session.interrupt({ sessionID }),
    prompt: (sessionID, text) => session.prompt({ sessionID, text }), // It keeps its mode and model.
  })
  const { address, close } = listen(sessions)
  let isLoaded = true

  async function follow() {
    for await (const { type, data } of event.subscribe()) {
      if (!isLoaded) break
      if (type === "session.execution.started") sessions.states.set(data.sessionID, "working")
      else if (type === "session.execution.failed") sessions.ended(data.sessionID, "failed")
      else if (/^session\.execution\.(succeeded|interrupted)$/.test(type)) {
        sessions.ended(data.sessionID, "idle")
      } else if (type === "permission.asked") sessions.dialogs.set(data.id, data.sessionID)
      else if (type === "form.created") sessions.dialogs.set(data.form.id, data.form.sessionID)
      else if (/^(permission\.(replied|rejected)|form\.(replied|cancelled))$/.test(type)) {
        sessions.dialogs.delete(data.requestID ?? data.id)
      }
    }
  }
  follow().catch(() => {}) // The stream is cut when the folder is unloaded.

  await mcp.transform((servers) => {
    if (!servers.get(NAME)) return
    servers.update(NAME, (ours) => {
      // Every folder's server inherits the first window's variables, and so would get its space.
      const environment = { AGENT_ROOMS_SPACE: "", ...ours.environment }
      ours.environment = { ...environment, AGENT_ROOMS_WAKE_SOCKET: address }
      // In Code Mode our tools have no names of their own, and their descriptions are cut.
      ours.codemode ??= false
    })
  })
  return () => {
    isLoaded = false
    close()
  }
}

export default { id: NAME, server, setup }
