// Decisions on their way. Each is shown as pending until the server has saved or refused it.

import { $, button, counted, html, keyOf, show } from "./dom.js";
import { ask } from "./server.js";

const RETRY_MILLISECONDS = 2000;
const VERBS = { accepted: "Accepted", rejected: "Rejected" };
const OBSTACLES = {
  accepted: "had just been accepted by someone else",
  rejected: "had just been rejected by someone else",
  one_choice: "exclude each other, so accept one of each choice by itself",
  not_open: "had left the queue",
  retracted: "came from a retracted event",
};

const pending = [], undoable = [];
let refused = [], sending = Promise.resolve();

export const isBusy = () => pending.length > 0;
export const pendingKeys = () =>
  new Set(pending.flatMap(({ decision }) => decision?.rulings ?? []).map(({ change }) => keyOf(change)));

export function say(text, isError = false) {
  $("#message").textContent = text;
  $("#message").className = isError ? "error" : "";
}

function draw() {
  const dismiss = () => {
    refused = [];
    draw();
  };
  show($("#outbox"),
    pending.map(({ label, trouble }) => html("li", { class: "pending" },
      `Not saved yet: ${label}`, trouble && ` (${trouble}; it will be sent again)`)),
    refused.map((text) => html("li", { class: "refused" }, text)),
    refused.length > 0 && html("li", {}, button("Dismiss", "", dismiss)));
  $("#undo").hidden = !undoable.length;
}

// The server takes a decision once, however often it is sent.
async function deliver(entry) {
  const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  for (;;) {
    try {
      return await ask("decisions", {}, { ...entry.decision, id });
    } catch (error) {
      if (!error.isPassing) throw error;
      entry.trouble = error.message;
      draw();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  }
}

function report({ label, done }, { events, changes, left, orphans }) {
  for (const [obstacle, count] of Object.entries(left)) {
    refused.push(`Refused${changes ? " in part" : ""}: ${label} (${counted(count, "change")} ${OBSTACLES[obstacle]})`);
  }
  if (!changes && Object.keys(left).length) return say("Nothing was saved.", true);
  say(`${done(changes)}. ${events ? `Saved for ${counted(events, "event")}` : "That was saved already"}.`
    + (orphans ? ` Still accepted, though what led to them is rejected: ${counted(orphans, "update")}.` : ""));
}

// Decisions go out one after another, so the reviewer need not wait between them.
// `prepare` runs at the entry's turn. Resolves to the failure, if the decision was refused.
function enqueue(entry, prepare = () => {}) {
  pending.push(entry);
  say("Saving…");
  draw();
  sending = sending.then(async () => {
    try {
      prepare();
      const result = await deliver(entry);
      entry.undo = result.events ? result.undo : null;
      report(entry, result);
    } catch (error) {
      if (!entry.isRetriable?.(error)) refused.push(`Refused: ${entry.label} (${error.message})`);
      say(`Not done: ${error.message}`, true);
      return error;
    } finally {
      pending.shift();
      if (!entry.undo && undoable.includes(entry)) undoable.splice(undoable.indexOf(entry), 1);
      draw();
    }
  });
  return sending;
}

function decide(entry) {
  undoable.push(entry);
  return enqueue(entry);
}

// All the rulings give one verdict. `isRetriable(error)` keeps a refusal that the caller shows off the list.
export function rule(rulings, more = {}, isRetriable = undefined) {
  const [{ verdict, change }] = rulings, verb = VERBS[verdict] ?? "Took back the verdict on";
  const what = rulings.length > 1 ? counted(rulings.length, "change")
    : `${change.op === "add" ? "+" : "−"} ${change.subject}, ${change.relation}, ${change.object}`;
  return decide({
    decision: { rulings, ...more }, isRetriable,
    label: `${{ accepted: "accept", rejected: "reject" }[verdict] ?? "take back"} ${what}`,
    done: (count) => `${verb} ${counted(count, "change")}`,
  });
}

export function markComplete(eventId, flag) {
  const word = flag ? "complete" : "partial";
  return decide({ decision: { complete: { [eventId]: flag } }, label: `mark as ${word}`, done: () => `Marked as ${word}` });
}

// Takes back the decision that is the latest now, and never an earlier one in its place.
export function undo() {
  const last = undoable.pop();
  if (!last) return sending;
  const entry = { label: `undo “${last.label}”`, done: () => "Undone" };
  return enqueue(entry, () => {
    if (!last.undo) throw new Error("that decision changed nothing");
    entry.decision = last.undo;
  });
}

window.onbeforeunload = (event) => (isBusy() ? event.preventDefault() : undefined);
