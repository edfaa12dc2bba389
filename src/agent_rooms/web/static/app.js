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

function showOffline(isOffline) {
  const text = isOffline ? "Not connected, so this may be out of date. Trying again…" : "";
  if (byId("offline").textContent !== text) byId("offline").textContent = text;
}

function showPaired(isPaired) {
  byId("unpaired").hidden = isPaired;
  document.querySelector("nav").hidden = !isPaired;
  if (isPaired) return;
  view.replaceChildren();
  showOffline(false);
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
  showOffline(true);
  retry = setTimeout(connect, RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
}

const isAtTheEnd = () => innerHeight + scrollY >= document.documentElement.scrollHeight - 80;
const inboxButtons = () => (route.view === "inbox" ? [...view.querySelectorAll("button")] : []);
const newestMessage = () => [...view.querySelectorAll(".message")].at(-1);
const placeOf = (element) => Math.round(element.getBoundingClientRect().top);
const viewKey = () => `${route.view}/${route.room}`;

function show(event) {
  const [isFirst, wasAtTheEnd, newest] = [!view.children.length, isAtTheEnd(), newestMessage()];
  const hadFocus = view.contains(document.activeElement);
  const places = new Map(inboxButtons().map((button) => [button, placeOf(button)]));
  [serverTime, failures] = [event.now, 0];
  showOffline(false);
  showPaired(true);
  patch(view, event.order, event.parts);
  drafts.restore(view);
  drafts.showUnsent(view, viewKey(), busy);
  for (const button of inboxButtons()) if (places.get(button) !== placeOf(button)) settle(button);
  if (hadFocus && document.activeElement === document.body) document.querySelector("main").focus({ preventScroll: true });
  for (const [name, count] of Object.entries(event.counts)) {
    byId(`count-${name}`).textContent = count > 99 ? "99+" : count || "";
  }
  document.title = `${event.counts.inbox ? `(${event.counts.inbox}) ` : ""}agent-rooms`;
  if (isFirst && byId("composer")) composer.drawSuggestions(byId("composer"));
  if (route.view !== "room") return isFirst && scrollTo(0, 0);
  // Reaching the end marks the room as read, so never scroll past what is unread.
  if (isFirst || (wasAtTheEnd && newest !== newestMessage())) {
    if (byId("unread")) byId("unread").scrollIntoView();
    else scrollTo(0, document.documentElement.scrollHeight);
  }
  markRead();
}

function settle(button) {
  button.ariaDisabled = "true";
  clearTimeout(button.timer);
  button.timer = setTimeout(() => (button.ariaDisabled = null), SETTLE_MS);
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
  const [key, fields, where] = [form.dataset.draft, fieldsOf(form), viewKey()];
  if (form.ariaBusy || (key && busy.has(key)) || button?.ariaDisabled) return;
  if (button?.value) fields.action = button.value;
  const isRepeat = fields.action === "send" && drafts.isUnconfirmed(form);
  if (fields.action === "send") Object.assign(fields, drafts.attemptOf(form, where, serverTime));
  form.ariaBusy = "true";
  busy.add(key);
  try {
    say((await post("/api/act", fields)).said);
    // The view may have been left and opened again meanwhile.
    if (key) clear(drafts.formOf(view, key) ?? form, fields.text, where);
  } catch (error) {
    const unknown = "The connection dropped before a reply came. Try again: nothing is sent twice.";
    say(error instanceof Refusal ? error.message : unknown, true);
    if (error instanceof Refusal && fields.id && !isRepeat) drafts.forgetAttempt(key);
  }
  form.ariaBusy = null;
  busy.delete(key);
  if (view.children.length) drafts.showUnsent(view, viewKey(), busy);
}

// Empty a form, except for what has been typed since its text was sent.
function clear(form, sent, where) {
  const typed = form.elements.text.value;
  drafts.discard(form.dataset.draft);
  form.reset();
  form.elements.text.value = typed.startsWith(sent) ? typed.slice(sent.length).trimStart() : typed;
  drafts.save(form, where);
  if (!form.elements.text.value) form.closest("details")?.removeAttribute("open");
  form.querySelectorAll("textarea").forEach(drafts.fit);
  if (form !== byId("composer")) return;
  composer.stopForecast();
  composer.drawSuggestions(form);
}

view.addEventListener("submit", (event) => {
  event.preventDefault();
  submit(event.target, event.submitter);
});
view.addEventListener("input", ({ target }) => {
  if (target.matches("textarea")) drafts.fit(target);
  // A typed answer takes the place of a single choice.
  const choice = target.closest("[data-question]")?.querySelector(":checked[type=radio]");
  if (choice && target.matches("textarea")) choice.checked = false;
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
