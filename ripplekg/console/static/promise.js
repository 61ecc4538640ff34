// The state of the promise: what is promised, what was measured, and the doubts.

import { counted, html, tag } from "./dom.js";

const percent = (share) => `${(100 * share).toFixed(1)}%`;
// Rounded down, so that no more is shown than is promised.
const atLeast = (share) => `${Math.floor(100 * share + 1e-9)}%`;

const figure = (name, value, isShort = false) =>
  html("div", { class: `figure ${isShort ? "error" : ""}` }, html("b", {}, value), name);

export function guaranteeTag({ certified, alpha, recall_at_least, precision_at_least }) {
  if (certified) return tag("certified", "good", `Mean recall is at least ${atLeast(1 - alpha)}`);
  if (!recall_at_least) return tag("not certified", "warning", "Nothing is promised");
  return tag(`recall ≥ ${atLeast(recall_at_least)}, precision ≥ ${atLeast(precision_at_least ?? 0)}`, "good",
    "The target is out of reach, and these floors are promised instead");
}

export function drawPromise({ target, recall_floor, precision_floor, all, recent, doubts }) {
  if (target === undefined) return [];
  const reasons = Object.values(doubts), hasOnlyFloors = recall_floor > 0 && reasons.length > 0;
  const promised = hasOnlyFloors ? recall_floor : target;
  const recall = (name, share) => figure(name, percent(share), share < promised);
  return [
    all.recall === undefined
      ? html("span", { class: "note" }, "Recall is not measured yet: that takes labels")
      : [html("meter", { value: all.recall, low: promised, optimum: 1, "aria-label": "Recall" }),
        recall(`recall on ${counted(all.cascades, "cascade")} (${percent(all.recall_low)} to ${percent(all.recall_high)})`, all.recall),
        recent.cascades < all.cascades && recall(`on the last ${recent.cascades}`, recent.recall)],
    figure("target", percent(target)),
    recall_floor > 0 && figure("floor on recall", atLeast(recall_floor)),
    all.precision !== undefined && figure("precision", percent(all.precision), all.precision < precision_floor),
    precision_floor > 0 && figure("floor on precision", atLeast(precision_floor)),
    hasOnlyFloors ? tag("floors promised", "good", `The target is not: ${reasons.join("; ")}`)
      : reasons.length ? tag(`not certified: ${reasons.join("; ")}`, "warning")
      : tag("certified", "good", "Mean recall is promised to reach the target"),
  ];
}
