// Builds elements. Strings only ever become text nodes, so no name can turn into markup.

export const $ = (selector) => document.querySelector(selector);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const changeOf = ({ op, subject, relation, object }) => ({ op, subject, relation, object });
export const keyOf = (change) => JSON.stringify(changeOf(change));
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const tag = (text, kind = "", title = null) => html("span", { class: `tag ${kind}`, title }, text);

// Redrawing what has not changed would lose the pointer's place and any selected text.
export function show(element, ...children) {
  const fresh = html("div", {}, children);
  if (fresh.innerHTML !== element.innerHTML) element.replaceChildren(...fresh.childNodes);
}

export function fact(change, signed = true) {
  return html("span", { class: "fact" },
    signed && html("span", { class: `sign ${change.op}`, title: change.op }, change.op === "add" ? "+" : "−"),
    html("bdi", { class: "entity" }, change.subject), " ",
    html("bdi", { class: "relation" }, change.relation), " ",
    html("bdi", { class: "entity" }, change.object));
}

export function button(label, kind, action, attributes = {}) {
  const onclick = (event) => {
    event.stopPropagation();
    // The second click of a double click would fall on the next change, which nobody has seen.
    if (event.detail < 2) action();
  };
  return html("button", { class: kind, onclick, ...attributes }, label);
}
