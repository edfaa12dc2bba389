// A room's composer: completing names, replying, and saying whom a message would wake.

import { Refusal, post } from "./server.js";

const FORECAST_MS = 400;
const MAX_SUGGESTIONS = 5;
let timer;

function chip(text, label, onClick) {
  const button = Object.assign(document.createElement("button"), { type: "button", className: "chip" });
  button.textContent = text;
  button.ariaLabel = label;
  button.onclick = onClick;
  return button;
}

function edited(form) {
  form.elements.text.focus();
  form.elements.text.dispatchEvent(new Event("input", { bubbles: true }));
}

export function replyTo(form, message) {
  form.elements.reply.value = message;
  edited(form);
}

export function drawSuggestions(form) {
  const { text, reply } = form.elements;
  const begun = /(?<![\p{L}\p{N}])@([\p{L}\p{N}_@-]*)$/u.exec(text.value.slice(0, text.selectionStart));
  const names = begun ? JSON.parse(form.dataset.names).filter((name) => name.startsWith(begun[1].toLowerCase())) : [];
  const chips = names.slice(0, MAX_SUGGESTIONS).map((name) =>
    chip(`@${name}`, `Mention ${name}`, () => {
      text.setRangeText(`@${name} `, begun.index, begun.index + begun[0].length, "end");
      edited(form);
    }),
  );
  if (reply.value) {
    const [seq, , sender] = reply.value.split(" ");
    chips.push(chip(`Replying to ${sender} [${seq}] ×`, "Stop replying", () => replyTo(form, "")));
  }
  document.getElementById("suggestions").replaceChildren(...chips);
}

// Take the first name on offer, and return whether there was one.
export function complete() {
  const first = document.querySelector("#suggestions [aria-label^=Mention]");
  first?.click();
  return first !== null;
}

export function forecast(fields) {
  const output = document.getElementById("forecast");
  if (!fields.text.trim()) return stopForecast();
  clearTimeout(timer);
  const own = (timer = setTimeout(async () => {
    const said = await post("/api/act", { ...fields, action: "forecast" }).then(
      (reply) => reply.said,
      (error) => (error instanceof Refusal ? error.message : ""),
    );
    if (own === timer) output.textContent = said;
  }, FORECAST_MS));
}

export function stopForecast() {
  clearTimeout(timer);
  timer = undefined;
  document.getElementById("forecast")?.replaceChildren();
}
