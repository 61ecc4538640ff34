// The queue, the decisions and the keys. The server holds all that lasts.

import { drawCascade, takesVerdict } from "./cascade.js";
import { $, button, counted, fact, html, keyOf, show, tag } from "./dom.js";
import * as outbox from "./outbox.js";
import { drawPromise } from "./promise.js";
import { ask } from "./server.js";

const PAGE = 100, MOST_ROWS = 5000, POLL_MILLISECONDS = 3000, PATIENCE_MILLISECONDS = 4000;
const EMPTY = {
  changes: "Nothing is waiting for a decision.",
  sets: "No update set is waiting. To open any event, search for its id and press Enter.",
  rejected: "No change has been rejected.",
};

const state = {
  view: "changes", limit: PAGE, rows: [], ticked: new Map(), // ticked rows by id, shown or not
  chosen: null, eventId: null, cascade: null, focusKey: null, inCascade: false, listing: 0,
};
const troubles = { server: "", kafka: "" };

function noteTrouble(part, text) {
  troubles[part] = text;
  $("#connection").textContent = troubles.server || troubles.kafka;
  document.body.classList.toggle("cut-off", Boolean($("#connection").textContent));
}

// A request that hangs is reported long before it is given up.
async function watched(part, silence, request) {
  const timer = setTimeout(() => noteTrouble(part, silence), PATIENCE_MILLISECONDS);
  try {
    const answer = await request;
    noteTrouble(part, "");
    return answer;
  } catch (error) {
    noteTrouble(part, error.status ? error.message : silence);
  } finally {
    clearTimeout(timer);
  }
}

const idOf = (row) => (state.view === "sets" ? row.events[0] : keyOf(row.change));
const chosenRow = () => state.rows.find((row) => idOf(row) === state.chosen);

async function refresh(chooseFirst = false) {
  const filters = [...new FormData($("#filters"))].filter(([, value]) => value);
  const number = ++state.listing;
  const query = [...filters, ["view", state.view], ["limit", state.limit]];
  const listing = await watched("server", "RippleKG does not answer", ask("queue", query));
  if (!listing || number !== state.listing || outbox.isBusy()) return;
  chooseFirst ||= !state.rows.length && !state.eventId;
  state.rows = listing.rows;
  show($("#promise"), drawPromise(listing.promise));
  drawControls(listing);
  if (chooseFirst && !chosenRow()) return choose(state.rows[0]);
  drawRows();
  await loadCascade();
}

function drawControls({ counts, relations, total, rows, starts_after, from_history }) {
  $("#views span").textContent = from_history ? "Forgotten changes" : "Changes";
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
    : row.transaction ? `weight ${row.weight.toFixed(2)} · score ${row.score.toFixed(2)} · transaction ${row.transaction}`
    : `${row.score.toFixed(2)} · ${row.tier} · hop ${row.hop} · ${counted(row.events.length, "trigger")}`;
  const pending = outbox.pendingKeys();
  show($("#rows"), state.rows.map((row, place) => {
    const id = idOf(row), current = () => state.rows.find((one) => idOf(one) === id);
    const onclick = (event) => {
      event.stopPropagation();
      tick(current());
    };
    return html("li", { "data-id": id, class: row.choice && "option", "aria-current": id === state.chosen && "true",
      "aria-busy": pending.has(id) && "true", onclick: () => choose(current()) },
    row.choice && row.choice !== state.rows[place - 1]?.choice && html("h3", {}, "One of these"),
    state.view !== "sets" && html("input", { type: "checkbox", "aria-label": "Tick", checked: state.ticked.has(id), onclick }),
    html("div", {}, fact(row.change), row.why && html("div", { class: "why" }, row.why),
      html("div", { class: "note" }, notes(row), row.audit && tag("audited"))));
  }));
  const shown = state.rows.filter((row) => state.ticked.has(idOf(row))).length, hidden = state.ticked.size - shown;
  $("#ticked").textContent = !state.ticked.size ? "Tick all that are shown"
    : `${state.ticked.size} ticked${hidden ? `, ${hidden} of them not shown` : ""}`;
  $("#tick-all").checked = shown > 0 && shown === state.rows.length;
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
    row.why && html("p", { class: "why" }, row.why),
    html("div", { class: "triggers" },
      html("span", { class: "note" }, `The decision holds for ${counted(row.events.length, "event")}:`),
      row.events.map((id, place) => button(row.triggers?.[place] ?? id, "", () => openEvent(id),
        { title: id, "aria-pressed": String(id === state.eventId) })))));
}

function drawDetail() {
  const { cascade } = state;
  $("#add").hidden = !cascade || cascade.standings.includes("pending");
  $("main").classList.toggle("in-cascade", state.inCascade);
  // The id tells apart the cascades of equal events, whose buttons must not be kept.
  show($("#cascade"), cascade && html("div", { "data-event": cascade.set.event_id },
    drawCascade(cascade, state.focusKey, outbox.pendingKeys(), { focus, rule: ruleInCascade, complete })));
}

async function loadCascade() {
  const { eventId } = state;
  const cascade = eventId && await ask("cascade", { event_id: eventId }).catch((error) => {
    if (error.isPassing) return state.cascade;
    if (eventId === state.eventId) state.eventId = null;
    outbox.say(error.message, true);
  });
  if (state.eventId && eventId !== state.eventId) return;
  state.cascade = state.eventId && cascade;
  state.focusKey ??= cascade?.set.updates.map(keyOf)[0];
  drawDetail();
}

function openEvent(eventId) {
  if (eventId !== state.eventId) {
    state.cascade = null;
    $("#add").reset();
  }
  state.eventId = eventId;
  drawRows();
  drawDetail();
  return loadCascade();
}

async function choose(row) {
  state.chosen = row ? idOf(row) : null;
  state.focusKey = row && state.view !== "sets" ? keyOf(row.change) : null;
  state.inCascade = false;
  const loading = openEvent((row?.transaction ? row.best_event : row?.events[0]) ?? null);
  $("#detail").scrollTop = 0;
  $("#rows [aria-current]")?.scrollIntoView({ block: "nearest" });
  await loading;
}

function focus(key) {
  Object.assign(state, { focusKey: key, inCascade: true });
  drawDetail();
  $(".card[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function tick(row) {
  if (!state.ticked.delete(idOf(row))) state.ticked.set(idOf(row), row);
  drawRows();
}

// Marks what is pending at once, and reads the queue again when nothing is.
async function settle(sending) {
  state.listing += 1;
  drawRows();
  drawDetail();
  const failure = await sending;
  if (!outbox.isBusy()) refresh(!state.eventId || (state.view !== "sets" && !state.inCascade));
  return failure;
}

function ruleOnRows(wanted, verdict) {
  const before = outbox.pendingKeys(), rows = wanted.filter((row) => row && !before.has(idOf(row)));
  if (!rows.length) return;
  rows.forEach((row) => state.ticked.delete(idOf(row)));
  settle(outbox.rule(rows.map(({ change }) => ({ change, verdict })))).then(drawRows);
  const pending = outbox.pendingKeys(), taken = new Set(rows.map((row) => verdict === "accepted" && row.choice));
  const isLeft = (row) => !pending.has(idOf(row)) && !(row.choice && taken.has(row.choice));
  const later = state.rows.slice(Math.max(state.rows.indexOf(chosenRow()), 0));
  choose(later.find(isLeft) ?? state.rows.findLast(isLeft));
}

function standingOf(key) {
  const { set, standings, added } = state.cascade;
  return standings[set.updates.findIndex((update) => keyOf(update) === key)]
    ?? (added.some((change) => keyOf(change) === key) ? "accepted" : undefined);
}

// Each ruling says which verdict the reviewer saw, so that it overwrites nobody else's.
function ruleInCascade(changes, verdict) {
  const event_id = state.cascade.set.event_id;
  const rulings = changes.map((change) => {
    const seen = standingOf(keyOf(change));
    return { change, verdict, event_id, replaces: seen === "accepted" || seen === "rejected" ? seen : null };
  });
  state.inCascade = true;
  return settle(outbox.rule(rulings));
}

const complete = (flag) => settle(outbox.markComplete(state.cascade.set.event_id, flag));
const undo = () => settle(outbox.undo());

const tickedRows = () => [...state.ticked.values()];
const cardKeys = () => [...document.querySelectorAll(".card[data-key]")].map((card) => card.dataset.key);
const beside = (items, item, step) => items[items.indexOf(item) + step] ?? item;

function move(step) {
  if (state.inCascade) focus(beside(cardKeys(), state.focusKey, step));
  else choose(beside(state.rows, chosenRow(), step));
}

function ruleByKey(verdict) {
  if (state.inCascade || state.view === "sets") {
    if (!cardKeys().includes(state.focusKey)) return;
    if (takesVerdict(standingOf(state.focusKey))) ruleInCascade([JSON.parse(state.focusKey)], verdict);
    move(1);
  } else if (state.view === "changes") {
    ruleOnRows(state.ticked.size ? tickedRows() : [chosenRow()], verdict);
  }
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  a: () => ruleByKey("accepted"),
  r: () => ruleByKey("rejected"),
  x: () => state.view !== "sets" && chosenRow() && tick(chosenRow()),
  u: undo,
  n: () => $("#add").subject.focus(),
  c: () => state.cascade && !state.cascade.from_history && complete(true),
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
  if (target.matches("input:not([type=checkbox]), select, #add input")) {
    if (key === "Escape") target.blur();
  } else if (key in KEYS && !(key === "Enter" && target.matches("button:focus-visible"))) {
    event.preventDefault();
    // A key that is held down must not decide the whole queue.
    if (!event.repeat || "jk".includes(key)) KEYS[key]();
  }
});

for (const tab of $("#views").children) {
  tab.onclick = () => {
    Object.assign(state, { view: tab.dataset.view, limit: PAGE, rows: [], ticked: new Map() });
    tab.blur();
    choose();
    refresh(true);
  };
}
$("#filters").oninput = () => refresh(true);
$("#filters").onsubmit = (event) => event.preventDefault();
$("#filters").text.onkeydown = async ({ key, target }) => {
  if (key !== "Enter") return;
  target.blur();
  const eventId = target.value.trim();
  await refresh(true);
  // An event with this very id goes before the rows that only contain the text.
  const exists = () => ask("cascade", { event_id: eventId }).then(() => true, () => false);
  if (!eventId || (state.rows.length && !await exists())) return;
  state.listing += 1;
  Object.assign(state, { chosen: null, focusKey: null, inCascade: true });
  openEvent(eventId);
};
$("#more").onclick = () => {
  state.limit = Math.min(state.limit * 3, MOST_ROWS);
  refresh();
};
$("#tick-all").onclick = ({ target }) => {
  state.ticked = new Map(target.checked ? state.rows.map((row) => [idOf(row), row]) : []);
  drawRows();
};
$("#accept-ticked").onclick = () => ruleOnRows(tickedRows(), "accepted");
$("#reject-ticked").onclick = () => ruleOnRows(tickedRows(), "rejected");
$("#restore-ticked").onclick = () => ruleOnRows(tickedRows(), null);
$("#undo").onclick = ({ detail }) => detail < 2 && undo();
$("#show-keys").onclick = KEYS["?"];
$("#add").oninput = async ({ target }) => {
  if (!target.list) return;
  $("#add").new_names.checked = false;
  const names = await ask("names", { kind: target.name, text: target.value.trim() }).catch(() => []);
  show(target.list, names.map((name) => html("option", { value: name })));
};
$("#add").onreset = () => { $("#new-names").hidden = true; };
$("#add").onsubmit = async (event) => {
  event.preventDefault();
  const { new_names, ...change } = Object.fromEntries([...new FormData($("#add"))].map(([name, text]) => [name, text.trim()]));
  const ruling = { change, verdict: "accepted", event_id: state.cascade.set.event_id };
  const isUnknownName = (error) => error.status === 422;
  state.inCascade = true;
  const failure = await settle(outbox.rule([ruling], { new_names: Boolean(new_names) }, isUnknownName));
  if (!failure) {
    $("#add").reset();
    document.activeElement.blur();
  } else if (isUnknownName(failure)) {
    $("#new-names").hidden = false;
    $("#add").new_names.focus();
  }
};
$("#sign-in form").onsubmit = ({ target }) => {
  sessionStorage.token = target.token.value;
  refresh(true);
};

async function poll(action) {
  for (;;) {
    if (!document.hidden && !$("#sign-in").open) await action();
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

poll(refresh);
poll(() => watched("kafka", "Kafka does not answer, so nothing can be saved", ask("log")));
