// Requests to the server, and the event stream of the open view.

// The server sends an event at least every 15 s.
const SILENCE_MS = 40_000;
const REPLY_MS = 30_000;

// The server has answered, and has done nothing. After any other error, the outcome is unknown.
export class Refusal extends Error {
  constructor(text, status) {
    super(text);
    this.status = status;
  }
}

export const hasToken = () => localStorage.getItem("token") !== null;

async function request(path, options) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  // An error from a proxy is not our JSON, and so this throws an error that is no Refusal.
  const { error } = await response.json();
  throw error ? new Refusal(error, response.status) : new Error(response.statusText);
}

export async function post(path, fields) {
  const body = JSON.stringify(fields);
  const response = await request(path, { method: "POST", body, signal: AbortSignal.timeout(REPLY_MS) });
  return response.json();
}

export async function pair(secret) {
  localStorage.setItem("token", (await post("/api/pair", { secret })).token);
}

// Pass each event to `onEvent` until the stream ends or falls silent, or `connection` is aborted.
export async function follow(query, connection, onEvent) {
  const watchForSilence = () => setTimeout(() => connection.abort(), SILENCE_MS);
  let timer = watchForSilence();
  try {
    const response = await request(`/api/events?${new URLSearchParams(query)}`, { signal: connection.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(timer);
      timer = watchForSilence();
      const events = (rest + chunk.value).split("\n\n");
      rest = events.pop();
      for (const event of events) {
        if (!connection.signal.aborted) onEvent(JSON.parse(event.slice("data: ".length)));
      }
    }
  } finally {
    clearTimeout(timer);
    connection.abort();
  }
}
