"use strict";

// The address holds all the state: the filters in its query, and what is open in its fragment.
// Each action changes the address, and `show` then draws the page from it.

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const isShown = (element) => !element.hidden;
const factsOf = (finding) => all("dt", finding).map((dt) => [dt.textContent, dt.nextSibling.textContent]);
const keysOf = (element) => element.dataset.of.split(" ");

const FEW_NAMES = 8; // which need no folding

const filters = all("#filters select");
const cells = new Map(all("[data-cell]").map((cell) => [cell.dataset.cell, cell]));
const dtypes = all(".matrix thead [data-dtype]").map((head) => head.dataset.dtype);
const tagged = all("[data-of]");
const bar = document.querySelector(".bar");
const wholeRun = byId("headline").textContent;

// Filters

// The keys of the cells that pass, and of the severities within them.
function passing({ library, op, dtype, severity }) {
  const fits = (values, wanted) => !wanted || !values || values === wanted || values.split("|").includes(wanted);
  const inDtype = (cell) => fits(cell.dataset.dtype, dtype);
  const isFaulty = (cell) => /error|warning/.test(cell.dataset.severity);
  const keys = new Set();
  for (const [key, cell] of cells) {
    const row = cell.closest("tbody").dataset;
    if (!(fits(row.library, library) && fits(row.op, op) && inDtype(cell))) continue;
    if (!fits(cell.dataset.severity, severity)) continue;
    if (severity === "pass" && all("td", cell.parentNode).filter(inDtype).some(isFaulty)) continue;
    keys.add(key);
    for (const each of severity ? [severity] : ["error", "warning"]) keys.add(`${key}:${each}`);
  }
  return keys;
}

let applied;

function applyFilters(chosen) {
  if (applied === JSON.stringify(chosen)) return;
  applied = JSON.stringify(chosen);
  const keys = passing(chosen);
  // Part of a target that has a verdict may be unchecked too.
  const ofGaps = chosen.severity === "unchecked" ? passing({ ...chosen, severity: "" }) : keys;
  for (const element of tagged) {
    const wanted = element.closest("#unchecked") ? ofGaps : keys;
    element.hidden = !keysOf(element).some((key) => wanted.has(key));
  }
  for (const [key, cell] of cells) cell.classList.toggle("filtered", !keys.has(key));
  for (const column of all(".matrix [data-dtype]")) {
    column.hidden = Boolean(chosen.dtype) && column.dataset.dtype !== chosen.dtype;
  }
  for (const names of all("details.names")) {
    const shown = all(".name", names).filter(isShown).length;
    names.firstChild.textContent = count(shown, "target");
    names.open = shown <= FEW_NAMES;
  }
  for (const card of cards) recast(card, keys);
  measureGaps(ofGaps);
  writeHeadline(keys, chosen.severity);
}

function writeDtypes(element, keys) {
  const present = new Set(keys.map((key) => cells.get(key.split(":")[0]).dataset.dtype));
  if (element) element.textContent = dtypes.filter((dtype) => present.has(dtype)).join(", ");
}

const cards = all("#faults article").map((element) => ({
  element,
  severity: element.matches(".error") ? "error" : "warning",
  usual: element.querySelector("footer a").hash,
  faults: all("li", element),
}));

// A card leads with a finding that passes the filters, and counts only those.
function recast({ element, severity, usual, faults }, keys) {
  if (element.hidden) return;
  const links = all("li a", element).filter(isShown).map((link) => link.hash);
  const hash = links.includes(usual) ? usual : links[0];
  if (hash !== element.querySelector("footer a").hash) lead(element, byId(hash.slice(1)));
  writeDtypes(element.querySelector(".dtypes"), keysOf(element).filter((key) => keys.has(key)));
  element.querySelector("summary").textContent = count(faults.filter(isShown).length, severity);
}

function lead(card, finding) {
  const panel = finding.closest(".panel");
  const { input, cause, remark, accepted } = Object.fromEntries(factsOf(finding));
  const given = make("p", { className: "input" });
  given.append(make("small", { textContent: cells.get(panel.dataset.for).dataset.dtype }), ` ${input}`);
  const remarks = [remark ?? cause, accepted && `Accepted: ${accepted}`].filter(Boolean);
  card.querySelector(".gist").replaceChildren(
    ...(input ? [given] : []),
    ...remarks.map((textContent) => make("p", { textContent })),
  );
  card.querySelector(".name").textContent = panel.querySelector(".name").textContent;
  card.querySelector(".release").textContent = panel.dataset.release;
  card.querySelector("h3").textContent = finding.querySelector("h4").textContent;
  Object.assign(card.querySelector("footer a"), {
    textContent: finding.querySelector(".script") ? "Evidence and script" : "Evidence",
  }).setAttribute("href", `#${finding.id}`);
}

const gaps = all("#unchecked tbody");

function measureGaps(keys) {
  const sizes = new Map();
  for (const gap of gaps) {
    const audits = keysOf(gap).filter((key) => keys.has(key));
    sizes.set(gap, gap.matches(".first") ? cells.size + 1 : audits.length);
    gap.querySelector(".extent")?.replaceChildren(count(audits.length, "audit"));
    writeDtypes(gap.querySelector(".dtypes"), audits);
  }
  gaps[0]?.parentNode.append(...[...gaps].sort((a, b) => sizes.get(b) - sizes.get(a)));
}

function writeHeadline(keys, severity) {
  const words = filters.filter((select) => select.value).map((select) => select.selectedOptions[0].text);
  byId("filtered").hidden = !words.length;
  document.querySelector("h1 .pill").hidden = words.length > 0;

  const shown = [...cells].filter(([key, cell]) => keys.has(key) && cell.dataset.dtype).map(([, cell]) => cell);
  const targets = (some) => new Set(some.map((cell) => cell.parentNode)).size;
  const checked = shown.filter((cell) => +cell.dataset.checks);
  const checks = checked.reduce((sum, cell) => sum + +cell.dataset.checks, 0);
  const causes = cards.filter(({ element }) => isShown(element));
  const total = (which) => causes.filter(which).flatMap(({ faults }) => faults.filter(isShown)).length;
  const amounts = (["error", "warning"].includes(severity) ? [severity] : ["error", "warning"]).map((word) =>
    count(total((card) => card.severity === word), word),
  );
  const [known, unchecked] = [total((card) => card.element.matches(".known")), targets(shown) - targets(checked)];
  const sentences = [
    `Showing ${words.join(", ")}:`,
    checks && `${count(checks, "check")} of ${count(targets(checked), "target")} found ${amounts.join(" and ")}.`,
    causes.length < total(() => true) && `They come down to ${count(causes.length, "cause")}.`,
    known && `The baseline accepts ${known} of them.`,
    unchecked && `${count(unchecked, checks ? "more target" : "target")} went unchecked.`,
    !shown.length && "nothing was checked.",
  ];
  byId("headline").textContent = words.length ? sentences.filter(Boolean).join(" ") : wholeRun;
}

// Lists show their first few items, and a button for the rest.

const lists = all("[data-limit]").map((element) => {
  const list = { element, limit: +element.dataset.limit, more: make("button", { className: "more" }) };
  list.more.onclick = () => {
    const next = element.querySelector(":scope > .beyond");
    list.limit = Infinity;
    shorten(list);
    focus(next);
  };
  element.closest("section").append(list.more);
  return list;
});

function shorten({ element, limit, more }) {
  const items = all(":scope > [data-of]", element);
  const matches = items.filter(isShown);
  const beyond = new Set(matches.slice(limit).filter((item) => !item.querySelector(".panel.shown")));
  for (const item of items) item.classList.toggle("beyond", beyond.has(item));
  for (const item of matches.slice(0, limit)) if (item.matches(".plot")) unpack(item);
  more.hidden = matches.length > 0 && !beyond.size;
  more.disabled = matches.length === 0;
  more.textContent = more.disabled ? "None under this filter" : `Show all ${matches.length}`;
}

function focus(element) {
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// A large report has its bulky parts packed. Panels are completed when they are first opened.

const pack = (async () => {
  const bytes = Uint8Array.from(atob(byId("pack").content.textContent), (c) => c.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
})();

async function unpack(root) {
  const { passages, parts } = await pack;
  for (const place of all("[data-part]", root)) {
    place.outerHTML = parts[place.dataset.part].map((k) => passages[k]).join("");
  }
}

async function fill(panel) {
  if (panel.classList.contains("filled")) return;
  panel.classList.add("filled");
  for (const plot of all(`.plot[data-of="${panel.dataset.for}"]`)) {
    const copy = Object.assign(plot.cloneNode(true), { hidden: false });
    copy.classList.remove("beyond");
    panel.lastElementChild.before(copy);
  }
  if (panel.querySelector("[data-part]")) await unpack(panel);
  for (const finding of all("article", panel)) {
    const offer = make("details", { className: "bug-report" });
    offer.append(make("summary", { textContent: "Text for a bug report" }));
    offer.append(make("pre", { textContent: bugReport(finding, panel) }));
    finding.append(offer);
  }
  if (navigator.clipboard) for (const text of all("pre", panel)) text.before(copyButton(text));
}

// Markdown, in which all that comes from a target is fenced.
function bugReport(finding, panel) {
  const fenced = (text, language) => {
    const fence = "`".repeat((text.match(/`+/g) ?? []).reduce((n, run) => Math.max(n, run.length + 1), 3));
    return `${fence}${language}\n${text.trimEnd()}\n${fence}`;
  };
  const title = `${panel.querySelector("h3").textContent}: ${finding.querySelector("h4").textContent}`;
  const facts = factsOf(finding).map(([label, text]) => label.padEnd(11) + text);
  const script = finding.querySelector(".script pre")?.textContent.split("\n# Without a GPU, ")[0];
  return [
    "### What is wrong",
    fenced([title, "", ...facts].join("\n"), "text"),
    ...(script ? ["### To reproduce", "This script fails while the fault stands.", fenced(script, "python")] : []),
    "### Versions",
    fenced(panel.dataset.versions, "text"),
  ].join("\n\n");
}

function copyButton(text) {
  const copy = make("button", { textContent: "Copy" });
  copy.onclick = () => navigator.clipboard.writeText(text.textContent).then(() => (copy.textContent = "Copied"));
  return copy;
}

// The address

const selected = () => Object.fromEntries(filters.map(({ name, value }) => [name, value]));

function address(id) {
  const url = Object.assign(new URL(location), { hash: id });
  for (const { name } of filters) url.searchParams.delete(name); // a server may need other keys
  for (const { name, value } of filters) if (value) url.searchParams.append(name, value);
  return url.href;
}

function passes(target) {
  const key = target.dataset.of ?? target.dataset.for;
  return !key || passing(selected()).has(key);
}

function show() {
  const query = new URLSearchParams(location.search);
  for (const select of filters) {
    select.value = query.get(select.name) ?? "";
    if (select.selectedIndex < 0) select.value = "";
  }
  const target = byId(location.hash.slice(1));
  if (target && !passes(target)) dropFiltersAgainst(target);
  history.replaceState(null, "", address(target?.id ?? "")); // without what is not on screen

  applyFilters(selected());
  const panel = target?.closest(".panel");
  for (const each of all(".shown")) each.classList.remove("shown");
  for (const link of all(".matrix [data-checks] > a")) link.ariaExpanded = link.hash === `#${panel?.id}`;
  if (panel) {
    for (const each of [panel, target]) each.classList.add("shown");
    target.querySelector(":scope > .script")?.setAttribute("open", "");
    fill(panel);
  }
  lists.forEach(shorten);
  return target;
}

function dropFiltersAgainst(target) {
  const chosen = selected();
  for (const select of filters) select.value = "";
  for (const select of filters) {
    select.value = chosen[select.name];
    if (!passes(target)) select.value = "";
  }
}

function go(id) {
  if (address(id) !== location.href) history.pushState(null, "", address(id));
  return show();
}

function reveal(target) {
  if (!target) return;
  (target.matches(".panel") ? target.closest("tbody") : target).scrollIntoView();
  if (!filters.includes(document.activeElement)) focus(target);
}

// What the reader is looking at stays, if it passes. Otherwise their section does.
function refilter() {
  const top = Math.max(bar.getBoundingClientRect().bottom, 0);
  const isOnScreen = (element) => {
    const box = element.getBoundingClientRect();
    return box.bottom > top + 40 && box.top < innerHeight;
  };
  const open = byId(location.hash.slice(1));
  const isStuck = scrollY > 0 && getComputedStyle(bar).position === "sticky" && bar.getBoundingClientRect().top < 1;
  const section = isStuck && all("section").find(isOnScreen);
  const kept = open && isOnScreen(open) && passes(open) ? open : section;
  go(kept ? kept.id : "")?.scrollIntoView();
}

for (const select of filters) select.onchange = refilter;

byId("filtered").querySelector("button").onclick = () => {
  for (const select of filters) select.value = "";
  refilter();
  filters[0].focus();
};

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!link.matches(".matrix [data-checks] > a")) return reveal(go(link.hash.slice(1)));
  // The cell stays under the pointer, although a panel above it may close.
  const before = link.getBoundingClientRect().top;
  go(link.ariaExpanded === "true" ? "verdicts" : link.hash.slice(1));
  scrollBy(0, link.getBoundingClientRect().top - before);
});

function measureBar() {
  document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
}

document.body.classList.remove("static");
byId("filters").hidden = false;
const opened = show();
measureBar();
reveal(opened);
new ResizeObserver(measureBar).observe(bar);
addEventListener("popstate", () => reveal(show()));
