// Installed by agent-rooms setup. It starts the agent-rooms server for each session, and answers the
// requests that hosts/plugin_socket.py describes.
import { mkdtempSync, rmSync } from "node:fs"
import net from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { createInterface } from "node:readline"

const NAME = "agent-rooms"
const [COMMAND, ...ARGS] = ["agent-rooms", "serve"]
const MAX_TEXT = 1000

const shorten = (text) => String(text ?? "").slice(0, MAX_TEXT)
// In a server's environment, pi expands $NAME, and runs a value that begins with "!".
const literal = (text) => text.replaceAll("$", "$$$$").replace(/^!/, "$$!")

export default function (pi) {
  let context, close, error
  let isRunning = false
  let dialogs = 0
  // Counts signs of life. A command's output is none.
  let progress = 0
  const calls = new Map()
  // The wake-ups that have yet to enter the conversation. pi empties its queue when a turn is aborted.
  const queued = new Set()
  let wasPaused = false

  function send(content, triggerTurn) {
    if (triggerTurn) queued.add(content)
    pi.sendMessage({ customType: NAME, content, display: true }, { triggerTurn, deliverAs: "steer" })
  }

  // During a pause they must start no turn. The one that the resume starts will have them.
  function sendDroppedAgain() {
    const dropped = [...queued]
    queued.clear()
    if (dropped.length) send(dropped.join("\n\n"), !wasPaused)
  }

  function activity() {
    if (dialogs) return { state: "blocked", progress }
    if (error) return { state: isRunning ? "retrying" : "failed", progress, error }
    return { state: isRunning ? "working" : "idle", progress, ...[...calls.values()].at(-1) }
  }

  function answer({ ask, text }) {
    if (ask === "activity") return activity()
    if (ask === "interrupt") {
      if (!isRunning) return false
      wasPaused = true
      context.abort()
      return true
    }
    if (ask !== "prompt") throw new Error(`this extension cannot answer ${ask}`)
    if (text) send(text, true)
  }

  function serve(connection) {
    const reply = (body) => connection.end(JSON.stringify(body) + "\n")
    const lines = createInterface({ input: connection }).on("error", () => connection.destroy())
    lines.once("line", (line) => {
      try {
        reply({ ok: true, answer: answer(JSON.parse(line)) })
      } catch ({ message }) {
        reply({ ok: false, error: message })
      }
    })
  }

  function follow(event, handle = () => {}) {
    pi.on(event, (details) => {
      progress += 1
      handle(details)
    })
  }

  follow("agent_start", () => ([isRunning, error] = [true, undefined]))
  follow("agent_settled", ({ aborted }) => {
    isRunning = false
    calls.clear()
    if (aborted) error = undefined
    if (!error) sendDroppedAgain()
    wasPaused = false
  })
  follow("message_update")
  follow("message_end", ({ message: { role, content, stopReason, errorMessage } }) => {
    if (role === "custom") queued.delete(content)
    if (role === "assistant") error = stopReason === "error" ? { text: shorten(errorMessage) } : undefined
  })
  follow("tool_execution_start", ({ toolCallId, toolName, args }) => {
    calls.set(toolCallId, { tool: toolName, argument: shorten(args?.command ?? args?.path) })
  })
  follow("tool_execution_end", ({ toolCallId }) => calls.delete(toolCallId))
  follow("ui_prompt_start", () => (dialogs += 1))
  follow("ui_prompt_end", () => (dialogs = Math.max(0, dialogs - 1)))

  // pi cuts the middle out of a result over 20 KB, whose messages we would still count as read.
  pi.on("tool_result", ({ toolName, details, structuredContent }) => {
    const wasCut = toolName.startsWith("mcp__agent_rooms__") && details?.fullOutputPath
    if (wasCut) return { content: structuredContent.content, structuredContent }
  })

  pi.on("session_start", (_, current) => {
    context = current
    const folder = mkdtempSync(join(tmpdir(), `${NAME}-`))
    const address = join(folder, "wake.sock")
    const listener = net.createServer(serve)
    listener.on("error", () => {}).listen(address).unref() // With no socket, the agent is pull only.
    close = () => {
      listener.close()
      rmSync(folder, { recursive: true, force: true })
    }
    const env = {
      AGENT_ROOMS_WAKE_SOCKET: literal(address),
      PI_SESSION_ID: literal(context.sessionManager.getSessionId()),
      PI_SESSION_FILE: literal(context.sessionManager.getSessionFile() ?? ""),
    }
    // Without "direct", the tools are reached only through code mode.
    pi.registerMcpServer(NAME, { command: COMMAND, args: ARGS, exposure: "direct", env })
  })
  pi.on("session_shutdown", () => close?.())
}
