// Installed by agent-rooms setup. OpenCode 2 runs this in each window, so that the agent-rooms
// server can know which sessions somebody may be watching.
//
// The window listens on a socket of its own. Whoever connects gets a line of JSON, {"sessions": […]},
// at once and after each change. The connection ends with the window, even if that is killed.
import { mkdirSync, rmSync } from "node:fs"
import net from "node:net"
import { homedir } from "node:os"
import { join } from "node:path"

const LOOK_EVERY_MS = 500

function setup({ ui }) {
  const state = process.env.XDG_STATE_HOME || join(homedir(), ".local", "state")
  const folder = join(state, "opencode", "agent-rooms")
  const address = join(folder, `${process.pid}.sock`)
  const servers = new Set()
  let sessions = []
  const line = () => JSON.stringify({ sessions }) + "\n"

  // A session counts from when this window first shows it until its tab is closed.
  function look() {
    const before = line()
    const current = ui.router.current().sessionID
    const tabs = ui.tabs.enabled() ? ui.tabs.list().map((tab) => tab.sessionID) : sessions
    sessions = sessions.filter((session) => session === current || tabs.includes(session))
    if (current && !sessions.includes(current)) sessions.push(current)
    if (line() !== before) for (const server of servers) server.write(line())
  }

  const listener = net.createServer((server) => {
    look()
    servers.add(server)
    server.on("error", () => server.destroy()).on("close", () => servers.delete(server))
    server.unref().resume().write(line())
  })
  mkdirSync(folder, { recursive: true, mode: 0o700 })
  rmSync(address, { force: true }) // A window that was killed may have had this pid.
  listener.on("error", () => {}).listen(address).unref()
  const timer = setInterval(look, LOOK_EVERY_MS).unref()

  return () => {
    clearInterval(timer)
    listener.close()
    for (const server of servers) server.destroy()
    rmSync(address, { force: true })
  }
}

export default { id: "agent-rooms.window", setup }
