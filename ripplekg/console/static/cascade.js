// Draws one update set: a tree of its changes, and the facts behind the one in focus.

import { button, changeOf, counted, fact, html, keyOf, svg, tag } from "./dom.js";
import { guaranteeTag } from "./promise.js";

const NOTES = {
  pending: "its transaction has not ended",
  made: "it has been made",
  chosen_otherwise: "another of its choice was taken",
  rejected_before: "rejected for another event",
  already_so: "the graph already agrees",
  overtaken: "a later change overrules it",
  unfounded: "its reasons no longer hold",
};

const isDecided = (standing) => standing === "accepted" || standing === "rejected";

// History judges the updates that its transaction makes, or may yet make.
export const takesVerdict = (standing) => standing !== "pending" && standing !== "made";

// `actions` has `focus(key)`, `rule(changes, verdict)` and `complete(flag)`.
export function drawCascade(cascade, focusKey, pendingKeys, actions) {
  const { set, standings, added, complete, from_history } = cascade;
  const focused = set.updates.find((update) => keyOf(update) === focusKey);
  const proposed = new Set(set.updates.map(keyOf));
  const children = Map.groupBy(set.updates.keys(), (place) => {
    const trigger = set.updates[place].because.find((reason) => reason.role === "trigger");
    return trigger && proposed.has(keyOf(trigger)) ? keyOf(trigger) : null;
  });

  function card(change, standing, notes, reasons = []) {
    const key = keyOf(change);
    const verdictButton = (verdict, label, kind) =>
      button(label, kind, () => actions.rule([changeOf(change)], standing === verdict ? null : verdict),
        { "aria-pressed": String(standing === verdict) });
    return html("div",
      { class: `card ${standing}`, "data-key": key, "aria-busy": pendingKeys.has(key) && "true",
        "aria-current": key === focusKey && "true",
        onclick: () => actions.focus(key) },
      fact(change),
      change.why && html("div", { class: "why" }, change.why),
      reasons.map((reason) => html("div", { class: "given" }, "given ", fact(reason, false))),
      html("div", { class: "line" }, html("span", { class: "note" }, notes),
        takesVerdict(standing) && [verdictButton("accepted", "Accept", "accept"), verdictButton("rejected", "Reject", "reject")]));
  }

  function branches(parent, more = []) {
    const item = (place) => {
      const update = set.updates[place], standing = standings[place];
      const notes = [`hop ${update.hop}`, update.score.toFixed(2), update.tier, NOTES[standing]];
      const supports = update.because.filter((reason) => reason.role === "support");
      return [card(update, standing, notes.filter(Boolean).join(" · "), supports), branches(keyOf(update))];
    };
    const choices = Map.groupBy(children.get(parent) ?? [], (place) => set.updates[place].choice ?? -1 - place);
    const items = [...choices.values()].map((places) => html("li", {}, places.length === 1 ? item(places[0])
      : html("div", { class: "choice", role: "group", "aria-label": "One of these" },
        html("h3", {}, "One of these"), places.map((place) => html("div", { class: "option" }, item(place))))));
    return items.length + more.length > 0 && html("ul", {}, items, more);
  }

  const missed = added.map((change) => html("li", {}, card(change, "accepted", "added by feedback")));
  const where = (isWanted) => set.updates.filter((update, place) => isWanted(standings[place], update)).map(changeOf);
  const acceptable = where((standing, { choice }) => !choice
    && (standing === "open" || (standing === "already_so" && !from_history)));
  const undecided = where((standing) => (from_history ? standing === "open" : !isDecided(standing)));
  return html("div", {},
    html("div", { class: "about" }, eventPanel(set), focused && reasonsGraph(focused)),
    html("div", { class: "line toolbar" },
      html("h3", {}, `Cascade: ${counted(set.updates.length, "update")}`),
      acceptable.length > 0 && button(`Accept ${acceptable.length} undecided`, "accept",
        () => actions.rule(acceptable, "accepted"), { title: "All but choices, and those that have left the queue" }),
      undecided.length > 0 && button(`Reject ${undecided.length} undecided`, "reject", () => actions.rule(undecided, "rejected")),
      !from_history && button("Nothing is missing", "complete", () => actions.complete(!complete), {
        "aria-pressed": String(complete), disabled: undecided.length > 0,
        title: "Once every update has a verdict. Only such sets count towards coverage.",
      })),
    html("div", { class: "tree" },
      html("div", { class: "card event" }, fact(set.event), html("div", { class: "note" }, "the event")),
      branches(null, missed)));
}

function eventPanel({ event, guarantee, ...set }) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const isSource = ([name]) => /publisher|story|url|^source$|place|^city$/.test(name);
  const meta = Object.entries(event.meta ?? {});
  // A download has some twenty columns, and those that lead to the story must not be out of sight.
  const fields = [["id", event.id], ["time", event.time], ...(event.transaction ? [["transaction", event.transaction]] : []),
    ...meta.filter(isSource),
    ...meta.filter((field) => !isSource(field)), ["model", set.model ?? "none"]];
  return html("div", { class: "panel" },
    html("div", { class: "line" }, html("h3", {}, "Event"),
      set.audit && tag("audited"), set.truncated && tag("truncated", "warning"),
      guaranteeTag(guarantee)),
    fact(event),
    event.text && html("blockquote", {}, event.text),
    set.forecast?.objects.length > 0 && nextTime(set.forecast),
    html("dl", {}, fields.map(([name, value]) => [html("dt", {}, name), html("dd", {}, shown(value))])));
}

function nextTime({ objects, certified, alpha }) {
  const title = certified ? `On average these hold ${Math.round(100 - 100 * alpha)}% of the objects that follow` : "Not certified";
  return html("p", { class: "forecast", title }, html("span", { class: "note" }, "Expected next time: "),
    objects.map(({ object, score }, place) =>
      [place > 0 && ", ", html("bdi", {}, object), html("span", { class: "note" }, `\u00a0${score.toFixed(2)}`)]));
}

const WIDTH = 560, HEIGHT = 230;

// Two short lines at most, centred on a point. The whole text is its tooltip.
function label(text, x, y) {
  const [first, second, ...rest] = text.match(/\S.{0,20}(?=\s|$)|\S{1,21}/gsu) ?? [""];
  const lines = second ? [first, second + (rest.length ? "…" : "")] : [first];
  return svg("text", {}, svg("title", {}, text),
    lines.map((line, place) => svg("tspan", { x, y: y + 11 + 14 * place - 7 * lines.length }, line)));
}

// Entities stand on an ellipse, in the order in which the reasons reach them.
function reasonsGraph(update) {
  const edges = [...update.because, { ...update, role: "proposed" }];
  const names = [...new Set(edges.flatMap((edge) => [edge.subject, edge.object]))];
  const spots = new Map(names.map((name, place) => {
    const angle = Math.PI * (names.length === 3 ? 5 / 6 : 1) + (2 * Math.PI * place) / names.length;
    const drop = names.length === 3 ? 15 : 0;
    return [name, [WIDTH / 2 + 200 * Math.cos(angle), HEIGHT / 2 + drop + 85 * Math.sin(angle)]];
  }));
  const pairs = Map.groupBy(edges, (edge) => JSON.stringify([edge.subject, edge.object].sort()));
  const drawn = [...pairs.values()].flatMap((parallel) => parallel.map((edge, place) => {
    const [from, to] = [spots.get(edge.subject), spots.get(edge.object)];
    const lift = (place - (parallel.length - 1) / 2) * 44 - (from === to ? 40 : 0);
    const middle = [(from[0] + to[0]) / 2, (from[1] + to[1]) / 2 + lift];
    const bend = [middle[0], middle[1] + lift];
    const angle = Math.atan2(to[1] - bend[1], to[0] - bend[0]);
    const tip = [to[0] - 9 * Math.cos(angle), to[1] - 9 * Math.sin(angle)];
    const sign = edge.role === "support" ? "" : edge.op === "add" ? "+ " : "− ";
    return svg("g", { class: `edge ${edge.role} ${edge.op}` },
      svg("path", { d: `M${from} Q${bend} ${tip}` }),
      svg("polygon", { points: "0,0 -11,-5 -11,5", transform: `translate(${tip}) rotate(${(angle * 180) / Math.PI})` }),
      label(sign + edge.relation, middle[0], middle[1] + (Math.abs(from[1] - to[1]) < 1 ? (lift > 0 ? 18 : -18) : 0)));
  }));
  const nodes = [...spots].map(([name, [x, y]]) => svg("g", { class: "node" },
    svg("circle", { cx: x, cy: y, r: 7 }), label(name, x, y + (y < HEIGHT / 2 - 1 ? -24 : 26))));
  return html("figure", { class: "panel" },
    html("figcaption", { class: "line" }, html("h3", {}, "Why"),
      ["trigger", "support", "proposed"].map((role) => html("span", { class: `legend ${role} ${update.op}` }, role))),
    svg("svg", { viewBox: `0 -10 ${WIDTH} ${HEIGHT + 20}`, role: "img", "aria-label": "The reasons for the update" },
      drawn, nodes));
}
