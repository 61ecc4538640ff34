// Requests to RippleKG, and the token that they carry.

import { $ } from "./dom.js";

const READING_MILLISECONDS = 10_000, DECIDING_MILLISECONDS = 40_000;

// `status` is 0 if no answer came.
export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  // Whether the same request may succeed later, or even has succeeded unseen.
  get isPassing() {
    return this.status === 0 || this.status === 401 || this.status >= 500;
  }
}

export async function ask(path, query = {}, body) {
  // A header carries bytes, so the token goes as UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(sessionStorage.token ?? ""));
  let response, answer;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(body ? DECIDING_MILLISECONDS : READING_MILLISECONDS),
    });
    answer = await response.json();
  } catch {
    throw new Failure("RippleKG does not answer", 0);
  }
  if (response.status === 401 && !$("#sign-in").open) {
    $("#sign-in form").reset();
    $("#sign-in .error").textContent = token && "That is not the token.";
    $("#sign-in").showModal();
  }
  if (!response.ok) throw new Failure(answer.error, response.status);
  return answer;
}
