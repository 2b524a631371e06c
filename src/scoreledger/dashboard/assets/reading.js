// The keys and buttons of a transcript, and of the review queue.
"use strict";

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function goToTurn(by) {
  const turns = [...document.querySelectorAll(".turn")];
  const focused = turns.findIndex((turn) => turn.contains(document.activeElement));
  const linked = turns.findIndex((turn) => turn.matches(".named") && isOnScreen(turn));
  const from = focused < 0 ? linked : focused;
  const turn = from < 0 ? turns.find((turn) => turn.getBoundingClientRect().bottom > 0) : turns[from + by];
  turn?.focus({ preventScroll: true });
  turn?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const box = document.querySelector("[type=search]");
  if (event.key === "j" || event.key === "k") {
    goToTurn(event.key === "j" ? 1 : -1);
  } else if (event.key === "/" && box) {
    event.preventDefault();
    box.focus();
  }
});

document.addEventListener("click", async ({ target }) => {
  if (target.matches("[data-unfold]")) {
    target.ariaPressed = String(target.ariaPressed !== "true");
    for (const folded of document.querySelectorAll(".turn details")) folded.open = target.ariaPressed === "true";
  } else if (target.matches("[data-copy]")) {
    getSelection().selectAllChildren(target.previousElementSibling); // which shows, and lets a key copy it
    await navigator.clipboard.writeText(target.previousElementSibling.textContent).catch(() => {});
  }
});

// A form's address names no anchor.
if (!location.hash) document.querySelector(".turn.named")?.scrollIntoView();
