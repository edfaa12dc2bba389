// Keeps what is typed in each form in localStorage, until the server has confirmed it.

const PREFIX = "draft ";
const restored = new WeakSet();
const read = (key) => JSON.parse(localStorage.getItem(PREFIX + key));
const controlsOf = (form) => [...form.querySelectorAll("[name]")];
const isChoice = (control) => control.type === "checkbox" || control.type === "radio";

export function fit(area) {
  area.style.height = "auto";
  if (area.scrollHeight) area.style.height = `${area.scrollHeight + 2}px`;
}

export function save(form, view, attempt = read(form.dataset.draft)?.attempt) {
  const texts = [...form.querySelectorAll("textarea, input[name=text]")].map((each) => each.value);
  const text = texts.filter((each) => each.trim()).join("\n");
  const draft = { values: [...new FormData(form)], text, view, about: form.dataset.about, attempt };
  if (text || attempt) localStorage.setItem(PREFIX + form.dataset.draft, JSON.stringify(draft));
  else discard(form.dataset.draft);
}

export function discard(key) {
  localStorage.removeItem(PREFIX + key);
}

const contentOf = (form) => JSON.stringify([...new FormData(form)]);

export const formOf = (root, key) => [...root.querySelectorAll("[data-draft]")].find((form) => form.dataset.draft === key);

// Whether the form has been sent as it stands, and no reply has come.
export const isUnconfirmed = (form) => read(form.dataset.draft)?.attempt?.content === contentOf(form);

// Return the id of this send. A repeated one keeps its id, by which the server recognises it.
export function attemptOf(form, view, now) {
  if (!isUnconfirmed(form)) save(form, view, { content: contentOf(form), id: crypto.randomUUID(), since: now });
  const { id, since } = read(form.dataset.draft).attempt;
  return { id, since };
}

export function forgetAttempt(key) {
  if (read(key)) localStorage.setItem(PREFIX + key, JSON.stringify({ ...read(key), attempt: undefined }));
}

export function restore(root) {
  for (const form of root.querySelectorAll("[data-draft]")) {
    const draft = !restored.has(form) && read(form.dataset.draft);
    restored.add(form);
    if (!draft) continue;
    form.closest("details")?.setAttribute("open", "");
    for (const control of controlsOf(form)) {
      const values = draft.values.filter(([name]) => name === control.name).map(([, value]) => value);
      if (isChoice(control)) control.checked = values.includes(control.value);
      else control.value = values[0] ?? "";
      if (control.matches("textarea")) fit(control);
    }
  }
}

// Show the texts of this view whose forms are gone, as when a question was answered elsewhere.
export function showUnsent(root, view, busy) {
  const keys = Object.keys(localStorage)
    .filter((key) => key.startsWith(PREFIX))
    .map((key) => key.slice(PREFIX.length))
    .filter((key) => !formOf(root, key) && !busy.has(key) && read(key).view === view && read(key).text);
  const list = document.getElementById("unsent");
  for (const card of [...list.children]) if (!keys.includes(card.dataset.key)) card.remove();
  for (const key of keys) {
    if ([...list.children].some((card) => card.dataset.key === key)) continue;
    const card = document.getElementById("unsent-text").content.firstElementChild.cloneNode(true);
    card.dataset.key = key;
    card.querySelector("[data-about]").textContent = read(key).about;
    card.querySelector(read(key).attempt ? "[data-unsent]" : "[data-unconfirmed]").remove();
    card.querySelector("textarea").value = read(key).text;
    card.querySelector("button").onclick = () => (discard(key), card.remove());
    list.append(card);
  }
}
