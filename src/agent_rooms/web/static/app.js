// Shows the view that the address names, keeps it current, and submits its forms.
// An address is #VIEW, #VIEW/POSITION, #room/POSITION/ROOM or #pair=SECRET.

import * as composer from "./composer.js";
import * as drafts from "./drafts.js";
import { patch } from "./patching.js";
import { Refusal, follow, hasToken, pair, post } from "./server.js";

const RETRY_MS = [300, 1000, 2000, 5000];
const NOTE_MS = 6000;
// A button that has just appeared or moved may get a tap that was meant for another.
const SETTLE_MS = 700;

const byId = (id) => document.getElementById(id);
const view = byId("view");
// The keys of the drafts that are being sent.
const busy = new Set();
let route, connection, retry, noteTimer, markedRead;
let failures = 0;
let serverTime = 0;

function say(text, isError = false) {
  clearTimeout(noteTimer);
  byId("said").textContent = text;
  byId("said").className = isError ? "error" : "";
  if (!isError) noteTimer = setTimeout(() => byId("said").replaceChildren(), NOTE_MS);
}

function showPaired(isPaired) {
  byId("unpaired").hidden = isPaired;
  document.querySelector("nav").hidden = !isPaired;
  if (isPaired) return;
  view.replaceChildren();
  byId("offline").hidden = true;
  document.title = "agent-rooms";
}

async function open() {
  if (location.hash.startsWith("#pair=")) {
    const secret = location.hash.slice("#pair=".length);
    try {
      await pair(secret);
      say("This browser is paired.");
    } catch (error) {
      say(error instanceof Refusal ? error.message : "The server cannot be reached. Reload to try again.", true);
      if (!(error instanceof Refusal)) return;
    }
    history.replaceState(null, "", "#inbox");
  }
  const [name, position, room] = location.hash.slice(1).split("/");
  route = { view: name || "inbox", position: parseInt(position) || 0, room: decodeURIComponent(room ?? "") };
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.views.split(" ").includes(route.view) ? "page" : null;
  }
  view.replaceChildren();
  byId("unsent").replaceChildren();
  connect();
}

// Follow the view while the page is visible. A phone that sleeps drops the connection anyway.
async function connect() {
  clearTimeout(retry);
  connection?.abort();
  const own = (connection = new AbortController());
  if (!hasToken()) return showPaired(false);
  if (document.hidden || !route) return;
  try {
    await follow(route, own, show);
  } catch (error) {
    if (own === connection && error instanceof Refusal && error.status === 401) return showPaired(false);
  }
  if (own !== connection) return;
  byId("offline").hidden = false;
  retry = setTimeout(connect, RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
}

const isAtTheEnd = () => innerHeight + scrollY >= document.documentElement.scrollHeight - 80;
const allowButtons = () => [...view.querySelectorAll("button[value=allow]")];
const placeOf = (element) => Math.round(element.getBoundingClientRect().top);
const viewKey = () => `${route.view}/${route.room}`;

function show(event) {
  const [isFirst, wasAtTheEnd] = [!view.children.length, isAtTheEnd()];
  const places = new Map(allowButtons().map((button) => [button, placeOf(button)]));
  [serverTime, failures] = [event.now, 0];
  byId("offline").hidden = true;
  showPaired(true);
  patch(view, event.order, event.parts);
  drafts.restore(view);
  drafts.showUnsent(view, viewKey(), busy);
  for (const button of allowButtons()) if (places.get(button) !== placeOf(button)) settle(button);
  for (const [name, count] of Object.entries(event.counts)) {
    byId(`count-${name}`).textContent = count > 99 ? "99+" : count || "";
  }
  document.title = `${event.counts.inbox ? `(${event.counts.inbox}) ` : ""}agent-rooms`;
  if (isFirst && byId("composer")) composer.drawSuggestions(byId("composer"));
  if (route.view !== "room") return isFirst && scrollTo(0, 0);
  if (isFirst && byId("unread")) byId("unread").scrollIntoView();
  else if (isFirst || wasAtTheEnd) scrollTo(0, document.documentElement.scrollHeight);
  markRead();
}

function settle(button) {
  button.disabled = true;
  clearTimeout(button.timer);
  button.timer = setTimeout(() => (button.disabled = false), SETTLE_MS);
}

function markRead() {
  const fields = byId("end")?.dataset.read;
  if (!fields || fields === markedRead || !isAtTheEnd() || !document.hasFocus()) return;
  markedRead = fields;
  post("/api/act", JSON.parse(fields)).catch(() => (markedRead = undefined));
}

function fieldsOf(form) {
  const { text = "", to, step, reply } = Object.fromEntries(new FormData(form));
  const [seq, at] = reply ? reply.split(" ", 2).map(Number) : [];
  const answers = [...form.querySelectorAll("[data-question]")].map((question) =>
    [...question.querySelectorAll(":checked, textarea")].map((control) => control.value),
  );
  return { text, to, step, seq, at, answers, ...JSON.parse(form.dataset.fields) };
}

async function submit(form, button) {
  if (form.ariaBusy) return;
  const [key, fields] = [form.dataset.draft, fieldsOf(form)];
  const typed = () => JSON.stringify([...new FormData(form)]);
  const sent = typed();
  if (button?.value) fields.action = button.value;
  if (fields.action === "send") Object.assign(fields, drafts.attemptOf(form, viewKey(), serverTime));
  form.ariaBusy = "true";
  busy.add(key);
  try {
    say((await post("/api/act", fields)).said);
    if (key && typed() === sent) clear(form);
  } catch (error) {
    const unknown = "The connection dropped before a reply came. Try again: nothing is sent twice.";
    say(error instanceof Refusal ? error.message : unknown, true);
  }
  form.ariaBusy = null;
  busy.delete(key);
  drafts.showUnsent(view, viewKey(), busy);
}

function clear(form) {
  drafts.discard(form.dataset.draft);
  form.reset();
  form.closest("details")?.removeAttribute("open");
  form.querySelectorAll("textarea").forEach(drafts.fit);
  if (form !== byId("composer")) return;
  composer.stopForecast();
  composer.drawSuggestions(form);
  scrollTo(0, document.documentElement.scrollHeight);
}

view.addEventListener("submit", (event) => {
  event.preventDefault();
  submit(event.target, event.submitter);
});
view.addEventListener("input", ({ target }) => {
  if (target.matches("textarea")) drafts.fit(target);
  if (target.form.id === "composer") {
    composer.drawSuggestions(target.form);
    composer.forecast(fieldsOf(target.form));
  }
  drafts.save(target.form, viewKey());
});
view.addEventListener("click", ({ target }) => {
  if (target.dataset.reply) composer.replyTo(byId("composer"), target.dataset.reply);
});
view.addEventListener("keydown", (event) => {
  const { form } = event.target;
  if (!event.target.matches("textarea")) return;
  const isPlainTab = event.key === "Tab" && !event.shiftKey;
  if (isPlainTab && form.id === "composer" && composer.complete()) event.preventDefault();
  // A prompt has two buttons, and a key must not choose between them.
  const isSendKey = event.key === "Enter" && (event.ctrlKey || event.metaKey);
  if (isSendKey && !form.querySelector("button[value]")) form.requestSubmit();
});
byId("said").addEventListener("click", () => say(""));
addEventListener("hashchange", () => {
  say("");
  document.querySelector("main").focus({ preventScroll: true });
  open();
});
addEventListener("scroll", markRead, { passive: true });
addEventListener("focus", markRead);
addEventListener("online", connect);
document.addEventListener("visibilitychange", connect);
open();
