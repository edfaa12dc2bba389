// Updates the view in place, so that focus, typed text and open sections survive an update.

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
// The attributes that are set in the browser.
const LOCAL = ["open", "style", "aria-disabled", "aria-busy", "data-key"];

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const time of template.content.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const isToday = date.toDateString() === new Date().toDateString();
    time.textContent = (isToday ? timeOfDay : dateAndTime).format(date);
  }
  return template.content.firstElementChild;
}

// What is typed or chosen must never move to another form or option.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const form = node.matches("details") ? node.querySelector("form") : node;
  return [node.nodeName, form?.dataset.draft, node.getAttribute("name"), node.getAttribute("value")].join();
}

function morph(old, wanted) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !LOCAL.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.hasAttribute("data-local")) return;
  const unused = [...old.childNodes];
  const children = [...wanted.childNodes].map((child) => {
    const index = unused.findIndex((each) => identity(each) === identity(child));
    if (index < 0) return child;
    const [kept] = unused.splice(index, 1);
    morph(kept, child);
    return kept;
  });
  setChildren(old, children);
}

// Moving an element takes its focus away, so the focused one stays and the others move around it.
function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.childNodes]) if (!wanted.has(child)) child.remove();
  let next = null;
  for (const child of children.toReversed()) {
    const isInPlace = child.parentNode === parent && child.nextSibling === next;
    const hasFocus = child.parentNode === parent && child.contains(document.activeElement);
    if (!isInPlace && !hasFocus) parent.insertBefore(child, next);
    else while (child.nextSibling !== next) parent.insertBefore(child.nextSibling, child);
    next = child;
  }
}

export function patch(view, order, parts) {
  const existing = new Map([...view.children].map((child) => [child.dataset.key, child]));
  const children = order.map((key) => {
    const old = existing.get(key);
    if (!Object.hasOwn(parts, key)) return old;
    const wanted = parse(parts[key]);
    wanted.dataset.key = key;
    if (!old || identity(old) !== identity(wanted)) return wanted;
    morph(old, wanted);
    return old;
  });
  setChildren(view, children);
}
