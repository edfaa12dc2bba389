// Installed by agent-rooms setup. It lets the agent-rooms server reach OpenCode's sessions.
// Version 1 of OpenCode calls `server`, and version 2 calls `setup`.
//
// It answers the requests that hosts/plugin_socket.py describes, and also `main`, which returns a
// subagent's top-level session, or else this one.
import { mkdtempSync, rmSync } from "node:fs"
import net from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"

const NAME = "agent-rooms"
const STARTUP_MS = 60_000
const MAX_TEXT = 1000
const MAIN_ARGUMENTS = ["command", "filePath", "path", "url", "pattern", "query", "description"]

const isInATurn = ({ state }) => ["working", "blocked", "retrying"].includes(state)
const shorten = (text) => String(text ?? "").slice(0, MAX_TEXT)

// Session states, tracked from events. `host` holds the version-specific calls.
class Sessions {
  records = new Map()
  mains = new Map()
  // The session behind each permission prompt or question that is waiting for the user.
  dialogs = new Map()
  // Counts signs of life. A record's `progress` is the count at its latest one.
  count = 0

  constructor(host) {
    this.host = host
  }

  record(session) {
    if (!this.records.has(session)) {
      this.records.set(session, { state: "idle", progress: 0, calls: new Map() })
    }
    return this.records.get(session)
  }

  set(session, state, error) {
    Object.assign(this.record(session), { state, error, progress: ++this.count })
  }

  ended(session, error) {
    this.set(session, error ? "failed" : "idle", error)
    this.record(session).calls.clear()
    for (const [dialog, owner] of this.dialogs) if (owner === session) this.dialogs.delete(dialog)
  }

  // Some of a turn's events come after its end, and must not look like another turn.
  moved(session) {
    if (isInATurn(this.record(session))) this.set(session, "working")
  }

  // Version 1 repeats this with each piece of a command's output, which is no sign of life.
  callBegan(session, id, tool, input) {
    const record = this.record(session)
    if (!isInATurn(record)) return
    const given = MAIN_ARGUMENTS.map((key) => input?.[key]).find((it) => typeof it === "string")
    const known = record.calls.get(id)
    const call = { tool: tool ?? known?.tool, argument: shorten(given) }
    record.calls.set(id, call)
    if (call.argument !== known?.argument) this.moved(session) // The name comes before the input.
  }

  callEnded(session, id) {
    if (this.record(session).calls.delete(id)) this.moved(session)
  }

  async main(session) {
    if (!this.mains.has(session)) {
      const { parentID } = await this.host.get(session)
      this.mains.set(session, parentID ? await this.main(parentID) : session)
    }
    return this.mains.get(session)
  }

  async activity(session) {
    const isOurs = async (other) => (await this.main(other).catch(() => other)) === session
    const own = this.record(session)
    for (const owner of this.dialogs.values()) {
      if (await isOurs(owner)) return { state: "blocked", progress: own.progress }
    }
    const family = [own]
    for (const [other, record] of this.records) {
      if (record !== own && isInATurn(record) && (await isOurs(other))) family.push(record)
    }
    if (own.state !== "working") return { state: own.state, progress: own.progress, error: own.error }
    // A turn that waits for a subagent does whatever that does, such as waiting to retry.
    family.sort((a, b) => a.progress - b.progress)
    const { state, progress, error } = family.at(-1)
    return { state, progress, error, ...family.flatMap(({ calls }) => [...calls.values()]).at(-1) }
  }

  async prompt(session, text) {
    await this.host.get(session) // This fails if the session has been deleted.
    if (!text) return
    const before = { ...this.record(session) }
    // Set this now: the server may ask for the activity before the turn's first event.
    if (!isInATurn(before)) this.set(session, "working")
    try {
      await this.host.prompt(session, text)
    } catch (error) {
      if (!isInATurn(before)) Object.assign(this.record(session), before)
      throw error
    }
  }

  async interrupt(session) {
    const wasInATurn = isInATurn(await this.activity(session))
    if (wasInATurn) await this.host.interrupt(session)
    return wasInATurn
  }

  async answer({ ask, session, text }) {
    session ||= this.host.usualSession?.()
    if (!session) throw new Error("no session has spoken yet")
    if (ask === "prompt") return this.prompt(session, text)
    if (ask === "activity") return this.activity(session)
    if (ask === "interrupt") return this.interrupt(session)
    if (ask !== "main") throw new Error(`this plugin cannot answer ${ask}`)
    // The session is calling a tool, in a turn that may have begun before this plugin was loaded.
    if (!this.record(session).progress) this.set(session, "working")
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
  // A full context ends a turn only if the compaction that follows it fails too.
  const overflows = new Map()

  function onStatus(session, { type, message, next, action }) {
    const overflow = overflows.get(session)
    overflows.delete(session)
    if (type === "retry") {
      const error = { kind: action?.reason ?? type, text: shorten(message), retryAt: next }
      sessions.set(session, "retrying", error)
    } else if (type !== "idle") sessions.set(session, "working")
    else if (isInATurn(sessions.record(session))) sessions.ended(session, overflow)
  }

  function onError(session, { name, data }) {
    const error = { kind: name, text: shorten(data?.message), status: data?.statusCode }
    if (name === "MessageAbortedError") return
    if (name === "ContextOverflowError") overflows.set(session, error)
    else if (sessions.record(session).state !== "failed") sessions.ended(session, error)
  }

  function onToolPart({ sessionID, callID, tool, state: { status, input } }) {
    if (["pending", "running"].includes(status)) sessions.callBegan(sessionID, callID, tool, input)
    else sessions.callEnded(sessionID, callID)
  }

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
      const { sessionID, id, requestID, status, error, part } = properties ?? {}
      if (type === "session.status") onStatus(sessionID, status)
      else if (type === "session.error") onError(sessionID, error ?? {})
      else if (type === "message.part.delta") sessions.moved(sessionID)
      else if (type === "message.part.updated" && part.type === "tool") onToolPart(part)
      else if (/^(permission|question)\.asked$/.test(type)) {
        sessions.dialogs.set(id, sessionID)
      } else if (/^(permission|question)\.(replied|rejected)$/.test(type)) {
        sessions.dialogs.delete(requestID)
      }
    },
  }
}

async function setup({ mcp, session, event, tool }) {
  if (!mcp) return // Version 1 calls this too, without `mcp`.
  const sessions = new Sessions({
    get: (sessionID) => session.get({ sessionID }),
    interrupt: (sessionID) => session.interrupt({ sessionID }),
    prompt: (sessionID, text) => session.prompt({ sessionID, text }), // It keeps its mode and model.
  })
  const { address, close } = listen(sessions)
  let isLoaded = true

  const errorOf = ({ error, at }) => ({
    kind: error?.type,
    text: shorten(error?.message),
    status: error?.status,
    retryAt: at,
  })

  function onEvent(type, data) {
    const { sessionID, id } = data ?? {}
    if (type === "session.execution.started") sessions.set(sessionID, "working")
    else if (type === "session.execution.failed") sessions.ended(sessionID, errorOf(data))
    else if (/^session\.execution\.(succeeded|interrupted)$/.test(type)) sessions.ended(sessionID)
    else if (type === "session.retry.scheduled") sessions.set(sessionID, "retrying", errorOf(data))
    else if (/^session\.tool\.(input\.started|called)$/.test(type)) {
      sessions.callBegan(sessionID, id, data.name, data.input)
    } else if (/^session\.tool\.(success|failed)$/.test(type)) sessions.callEnded(sessionID, id)
    else if (/^session\.(step|text|reasoning|compaction|tool\.input)\./.test(type)) {
      sessions.moved(sessionID)
    } else if (type === "permission.asked") sessions.dialogs.set(id, sessionID)
    else if (type === "form.created") sessions.dialogs.set(data.form.id, data.form.sessionID)
    else if (/^(permission\.(replied|rejected)|form\.(replied|cancelled))$/.test(type)) {
      sessions.dialogs.delete(data.requestID ?? id)
    }
  }

  async function follow() {
    for await (const { type, data } of event.subscribe()) {
      if (!isLoaded) break
      onEvent(type, data)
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

  // Version 2 would begin a turn without our tools while the server is still starting. It lists
  // them a moment after the server has connected.
  async function isStarting() {
    const status = (await mcp.list()).data.find(({ name }) => name === NAME)?.status.status
    if (status !== "connected") return status === "pending"
    return !(await tool.list()).some(({ id }) => id.startsWith(`${NAME}_`))
  }
  let deadline // It is set once, so that a server that never gets ready delays only one prompt.
  await session.hook("prompt", async () => {
    deadline ??= Date.now() + STARTUP_MS
    try {
      while (Date.now() < deadline && (await isStarting())) await sleep(100)
    } catch {} // An error here would lose the user's prompt.
  })
  return () => {
    isLoaded = false
    close()
  }
}

export default { id: NAME, server, setup }
