// Keeps a dashboard's page current, without losing the reader's place in it.
"use strict";

const POLL_MS = 300;
const RETRY_MS = 2000;
const READERS_OWN = ["open", "aria-pressed"];
const NOT_CHECKED = `<p class="verdict unknown">Not checked</p><p>The dashboard does not answer.</p>
  <button type="button">Check again</button>`;

const drawCharts = chartDrawer(
  () =>
    new Promise((onload, onerror) => {
      const src = document.body.dataset.plotly;
      document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
    }),
);

// Changes only what differs, so that focus, selection and what was opened stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches(".plot")) {
    old.dataset.chart = fresh.dataset.chart;
    return;
  }
  if (old.matches("select") && (old.matches(":focus") || !old.selectedOptions[0]?.defaultSelected && old.value)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (READERS_OWN.includes(name) || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  if (!old.matches("[data-proof]")) morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = Map.groupBy(old.childNodes, kindOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  for (const nodes of spare.values()) for (const node of nodes) node.remove();
  // A node that is moved loses its focus, so all others move around that one.
  const focused = pairs.findIndex(([kept]) => kept?.contains(document.activeElement));
  let next = old.firstChild;
  pairs.forEach(([kept, node], i) => {
    if (kept) morph(kept, node);
    const placed = kept ?? node;
    if (placed === next || i === focused) next = placed.nextSibling;
    else old.insertBefore(placed, next);
  });
}

let provedAs;

async function prove(again = false) {
  const box = document.querySelector("[data-proof]");
  if (!box || (provedAs === box.dataset.status && box.querySelector(".verdict") && !again)) return;
  provedAs = box.dataset.status;
  const hadFocus = box.contains(document.activeElement);
  const reply = await fetch(box.dataset.proof).catch(() => null);
  box.innerHTML = (reply?.ok && (await reply.text().catch(() => null))) || NOT_CHECKED;
  if (hadFocus) box.querySelector("button").focus();
}

function tell(state, words) {
  const sign = document.querySelector("#connection");
  if (sign.className !== state) Object.assign(sign, { className: state, textContent: words ?? sign.dataset.live });
}

async function refresh() {
  const reply = await fetch(location.href, { headers: { "X-Unless-Version": document.body.dataset.version } });
  if (reply.status === 204) return;
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of ["main", ".sections"]) morph(document.querySelector(part), fresh.querySelector(part));
  document.title = fresh.title;
  document.body.dataset.version = fresh.body.dataset.version;
  drawCharts();
  prove();
}

async function follow() {
  let pause = POLL_MS;
  try {
    if (!document.hidden) await refresh();
    tell("live");
  } catch {
    tell("lost", "Not current: the dashboard does not answer");
    pause = RETRY_MS;
  }
  setTimeout(follow, pause);
}

document.addEventListener("click", ({ target }) => target.closest("[data-proof] button") && prove(true));
// An address should hold only what was chosen.
document.addEventListener("formdata", ({ formData }) => {
  const chosen = [...formData].filter(([, value]) => value);
  for (const name of new Set(formData.keys())) formData.delete(name);
  for (const pair of chosen) formData.append(...pair);
});
// A page that Back brings from the browser's memory still has what was chosen in order to leave it.
addEventListener("pageshow", () => [...document.forms].forEach((form) => form.reset()));
tell("live");
prove();
setTimeout(follow, POLL_MS);
