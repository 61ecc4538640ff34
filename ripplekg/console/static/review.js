// The queue, the decisions and the keys. The server holds all that lasts.

import { drawCascade } from "./cascade.js";
import { $, button, counted, fact, html, keyOf, tag } from "./dom.js";

const PAGE = 100, MOST_ROWS = 5000, POLL_MILLISECONDS = 3000;
const EMPTY = {
  changes: "Nothing is waiting for a decision.",
  sets: "No update set is waiting. To open any event, search for its id and press Enter.",
  rejected: "No change has been rejected.",
};

const state = {
  view: "changes", limit: PAGE, rows: [], ticked: new Set(),
  chosen: null, eventId: null, cascade: null, focusKey: null, inCascade: false,
  undo: [], unsent: 0, listing: 0,
};
let sending = Promise.resolve();

async function ask(path, query = {}, body) {
  // A header carries bytes, so the token goes as UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(sessionStorage.token ?? ""));
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    body: body && JSON.stringify(body),
  }).catch(() => { throw new Error("RippleKG does not answer"); });
  if (response.status === 401 && !$("#sign-in").open) $("#sign-in").showModal();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function say(text, isError = false) {
  $("#message").textContent = text;
  $("#message").className = isError ? "error" : "";
  $("#undo").hidden = !state.undo.length;
}

// Redrawing what has not changed would lose the pointer's place and any selected text.
function show(element, ...children) {
  const fresh = html("div", {}, children);
  if (fresh.innerHTML !== element.innerHTML) element.replaceChildren(...fresh.childNodes);
}

const idOf = (row) => (state.view === "sets" ? row.events[0] : keyOf(row.change));
const chosenRow = () => state.rows.find((row) => idOf(row) === state.chosen);

async function refresh(chooseFirst = false) {
  const filters = [...new FormData($("#filters"))].filter(([, value]) => value);
  const number = ++state.listing;
  let listing;
  try {
    listing = await ask("queue", [...filters, ["view", state.view], ["limit", state.limit]]);
    $("#connection").textContent = "";
  } catch (error) {
    $("#connection").textContent = error.message;
    return;
  }
  if (number !== state.listing || state.unsent) return;
  chooseFirst ||= !state.rows.length && !state.eventId;
  state.rows = listing.rows;
  state.ticked = new Set(state.rows.map(idOf).filter((id) => state.ticked.has(id)));
  drawPromise(listing.promise);
  drawControls(listing);
  if (chooseFirst && !chosenRow()) return choose(state.rows[0]);
  drawRows();
  await loadCascade();
}

function drawPromise({ target, all, recent, doubts }) {
  if (target === undefined) return;
  const percent = (share) => `${(100 * share).toFixed(1)}%`;
  const figure = (name, value, kind = "") => html("div", { class: `figure ${kind}` }, html("b", {}, value), name);
  const recall = (name, share) => figure(name, percent(share), share < target ? "error" : "");
  show($("#promise"),
    all.recall === undefined
      ? html("span", { class: "note" }, "Coverage is not measured yet: that takes complete labels")
      : [html("meter", { value: all.recall, low: target, optimum: 1, "aria-label": "Recall" }),
        recall(`recall on ${counted(all.cascades, "cascade")} (${percent(all.recall_low)} to ${percent(all.recall_high)})`, all.recall),
        recent.cascades < all.cascades && recall(`on the last ${recent.cascades}`, recent.recall)],
    figure("target", percent(target)),
    all.precision !== undefined && figure("precision", percent(all.precision)),
    doubts.length ? tag(`not certified: ${doubts.join(", ").replaceAll("_", " ")}`, "warning") : tag("certified", "good"));
}

function drawControls({ counts, relations, total, rows, starts_after }) {
  for (const tab of $("#views").children) {
    tab.setAttribute("aria-pressed", tab.dataset.view === state.view);
    tab.querySelector("b").textContent = counts[tab.dataset.view].toLocaleString("en");
  }
  for (const element of document.querySelectorAll("[data-views]")) {
    element.hidden = !element.dataset.views.includes(state.view);
  }
  const select = $("#filters").relation, wanted = select.value;
  show(select, [...new Set(["", wanted, ...relations])].sort()
    .map((name) => html("option", { value: name }, name || "Any relation")));
  select.value = wanted;
  $("#more").hidden = rows.length === total || state.limit >= MOST_ROWS;
  const filtered = total ? `${rows.length} of ${total.toLocaleString("en")} shown.` : "Nothing fits the filters.";
  $("#list-note").textContent = (counts[state.view] ? filtered : EMPTY[state.view])
    + (starts_after ? ` Sets up to seq ${starts_after} have left the queue, and can be opened by event id.` : "");
}

function drawRows() {
  const notes = (row) => state.view === "sets"
    ? `${row.time} · ${counted(row.updates, "update")}, ${row.open} open`
    : state.view === "rejected" ? `rejected for ${counted(row.events.length, "event")}`
    : `${row.score.toFixed(2)} · ${row.tier} · hop ${row.hop} · ${counted(row.events.length, "trigger")}`;
  show($("#rows"), state.rows.map((row) => {
    const id = idOf(row);
    const onclick = (event) => {
      event.stopPropagation();
      tick(id);
    };
    return html("li", { "data-id": id, "aria-current": id === state.chosen && "true",
      onclick: () => choose(state.rows.find((one) => idOf(one) === id)) },
    state.view !== "sets" && html("input", { type: "checkbox", "aria-label": "Tick", checked: state.ticked.has(id), onclick }),
    html("div", {}, fact(row.change), html("div", { class: "note" }, notes(row), row.audit && tag("audited"))));
  }));
  $("#ticked").textContent = state.ticked.size ? `${state.ticked.size} ticked` : "Tick all that are shown";
  $("#tick-all").checked = state.ticked.size > 0 && state.ticked.size === state.rows.length;
  for (const one of $("#bulk").querySelectorAll("button")) one.disabled = !state.ticked.size;
  drawChosen();
}

function drawChosen() {
  const row = state.view !== "sets" && chosenRow();
  const rule = (verdict) => () => ruleOnRows([chosenRow()], verdict);
  show($("#chosen"), row && html("div", { class: "panel" },
    html("div", { class: "line" }, html("h2", {}, fact(row.change)),
      state.view === "rejected" ? button("Restore", "", rule(null))
        : [button("Accept", "accept solid", rule("accepted")), button("Reject", "reject solid", rule("rejected"))]),
    html("div", { class: "triggers" },
      html("span", { class: "note" }, `The decision holds for ${counted(row.events.length, "event")}:`),
      row.events.map((id, place) => button(row.triggers?.[place] ?? id, "", () => openEvent(id),
        { title: id, "aria-pressed": String(id === state.eventId) })))));
}

function drawDetail() {
  const { cascade } = state;
  $("#add").hidden = !cascade;
  $("main").classList.toggle("in-cascade", state.inCascade);
  // The id tells apart the cascades of equal events, whose buttons must not be kept.
  show($("#cascade"), cascade && html("div", { "data-event": cascade.set.event_id },
    drawCascade(cascade, state.focusKey, { focus, rule: ruleInCascade, complete })));
}

async function loadCascade() {
  const { eventId } = state;
  const cascade = eventId && await ask("cascade", { event_id: eventId }).catch((error) => {
    if (eventId === state.eventId) state.eventId = null;
    say(error.message, true);
  });
  if (state.eventId && eventId !== state.eventId) return;
  state.cascade = state.eventId && cascade;
  state.focusKey ??= cascade?.set.updates.map(keyOf)[0];
  drawDetail();
}

function openEvent(eventId) {
  if (eventId !== state.eventId) state.cascade = null;
  state.eventId = eventId;
  drawRows();
  drawDetail();
  return loadCascade();
}

async function choose(row) {
  state.chosen = row ? idOf(row) : null;
  state.focusKey = row && state.view !== "sets" ? keyOf(row.change) : null;
  state.inCascade = false;
  const loading = openEvent(row?.events[0] ?? null);
  $("#detail").scrollTop = 0;
  $("#rows [aria-current]")?.scrollIntoView({ block: "nearest" });
  await loading;
}

function focus(key) {
  Object.assign(state, { focusKey: key, inCascade: true });
  drawDetail();
  $(".card[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function tick(id) {
  if (!state.ticked.delete(id)) state.ticked.add(id);
  drawRows();
}

// Decisions go out one after another, so the reviewer need not wait between them.
function decide(decision, done, undoable = true) {
  state.unsent += 1;
  state.listing += 1;
  sending = sending.then(async () => {
    try {
      const { events, undo } = await ask("decisions", {}, decision);
      if (events && undoable) state.undo.push(undo);
      say(events ? `${done}. Feedback was sent for ${counted(events, "event")}.` : "That was settled already, so nothing was sent.");
      return true;
    } catch (error) {
      say(`Not done: ${error.message}`, true);
    } finally {
      if (--state.unsent === 0) refresh(!state.eventId || (state.view !== "sets" && !state.inCascade));
    }
  });
  return sending;
}

const worded = (verdict, count) =>
  `${{ accepted: "Accepted", rejected: "Rejected" }[verdict] ?? "Took back the verdict on"} ${counted(count, "change")}`;

function ruleOnRows(rows, verdict) {
  if (!rows.length) return;
  decide({ rulings: rows.map(({ change }) => ({ change, verdict })) }, worded(verdict, rows.length));
  const later = state.rows.slice(Math.max(state.rows.indexOf(chosenRow()), 0));
  state.rows = state.rows.filter((row) => !rows.includes(row));
  rows.forEach((row) => state.ticked.delete(idOf(row)));
  choose(later.find((row) => !rows.includes(row)) ?? state.rows.at(-1));
}

function ruleInCascade(changes, verdict) {
  const event_id = state.cascade.set.event_id;
  state.inCascade = true;
  return decide({ rulings: changes.map((change) => ({ change, verdict, event_id })) }, worded(verdict, changes.length));
}

function complete(flag) {
  decide({ complete: { [state.cascade.set.event_id]: flag } }, flag ? "Marked as complete" : "Marked as partial");
}

async function undo() {
  await sending;
  const last = state.undo.pop();
  if (last && !await decide(last, "Undone", false)) state.undo.push(last);
}

const tickedRows = () => state.rows.filter((row) => state.ticked.has(idOf(row)));
const cardKeys = () => [...document.querySelectorAll(".card[data-key]")].map((card) => card.dataset.key);
const beside = (items, item, step) => items[items.indexOf(item) + step] ?? item;

function move(step) {
  if (state.inCascade) focus(beside(cardKeys(), state.focusKey, step));
  else choose(beside(state.rows, chosenRow(), step));
}

function ruleByKey(verdict) {
  if (state.inCascade || state.view === "sets") {
    if (!cardKeys().includes(state.focusKey)) return;
    ruleInCascade([JSON.parse(state.focusKey)], verdict);
    move(1);
  } else if (state.view === "changes") {
    ruleOnRows(state.ticked.size ? tickedRows() : [chosenRow()].filter(Boolean), verdict);
  }
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  a: () => ruleByKey("accepted"),
  r: () => ruleByKey("rejected"),
  x: () => state.view !== "sets" && chosenRow() && tick(state.chosen),
  u: undo,
  n: () => $("#add").subject.focus(),
  c: () => state.cascade && complete(true),
  "[": () => chosenRow() && openEvent(beside(chosenRow().events, state.eventId, -1)),
  "]": () => chosenRow() && openEvent(beside(chosenRow().events, state.eventId, 1)),
  "/": () => $("#filters").text.focus(),
  "?": () => $("#keys").showModal(),
  Enter: () => state.cascade && focus(state.focusKey),
  Escape: () => choose(chosenRow() ?? state.rows[0]),
};

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.metaKey || (event.ctrlKey && !event.altKey) || $("dialog[open]")) return;
  if (target.matches("input:not([type=checkbox]), select")) {
    if (key === "Escape") target.blur();
  } else if (key in KEYS && !(key === "Enter" && target.matches("button:focus-visible"))) {
    event.preventDefault();
    // A key that is held down must not decide the whole queue.
    if (!event.repeat || "jk".includes(key)) KEYS[key]();
  }
});

for (const tab of $("#views").children) {
  tab.onclick = () => {
    Object.assign(state, { view: tab.dataset.view, limit: PAGE, rows: [], ticked: new Set() });
    tab.blur();
    choose();
    refresh(true);
  };
}
$("#filters").oninput = () => refresh(true);
$("#filters").onsubmit = (event) => event.preventDefault();
$("#filters").text.onkeydown = ({ key, target }) => {
  if (key !== "Enter") return;
  target.blur();
  if (state.rows.length || !target.value) return;
  state.listing += 1;
  Object.assign(state, { chosen: null, focusKey: null, inCascade: true });
  openEvent(target.value.trim());
};
$("#more").onclick = () => {
  state.limit = Math.min(state.limit * 3, MOST_ROWS);
  refresh();
};
$("#tick-all").onclick = ({ target }) => {
  state.ticked = new Set(target.checked ? state.rows.map(idOf) : []);
  drawRows();
};
$("#accept-ticked").onclick = () => ruleOnRows(tickedRows(), "accepted");
$("#reject-ticked").onclick = () => ruleOnRows(tickedRows(), "rejected");
$("#restore-ticked").onclick = () => ruleOnRows(tickedRows(), null);
$("#undo").onclick = undo;
$("#show-keys").onclick = KEYS["?"];
$("#add").oninput = async ({ target }) => {
  if (!target.list) return;
  const names = await ask("names", { kind: target.name, text: target.value.trim() });
  show(target.list, names.map((name) => html("option", { value: name })));
};
$("#add").onsubmit = async (event) => {
  event.preventDefault();
  const change = Object.fromEntries([...new FormData($("#add"))].map(([name, text]) => [name, text.trim()]));
  if (await ruleInCascade([change], "accepted")) {
    $("#add").reset();
    document.activeElement.blur();
  }
};
$("#sign-in form").onsubmit = ({ target }) => {
  sessionStorage.token = target.token.value;
  refresh(true);
};
window.onbeforeunload = (event) => (state.unsent ? event.preventDefault() : undefined);

for (;;) {
  if (!document.hidden && !state.unsent && !$("#sign-in").open) await refresh();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
