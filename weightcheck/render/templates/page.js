"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const filters = all("#filters select");

function button(className, action) {
  return Object.assign(document.createElement("button"), { className, onclick: action });
}

// A list shows the first few of its items that pass the filters, and a button for the rest.
const lists = all("[data-limit]").map((element) => {
  const list = { items: all(":scope > [data-library]", element), limit: +element.dataset.limit };
  list.more = button("more", () => {
    list.limit = Infinity;
    refresh();
  });
  element.closest("section").append(list.more);
  return list;
});

function passes(item) {
  return filters.every(({ name, value }) => !value || item.dataset[name].split("\t").includes(value));
}

function refresh() {
  for (const { items, limit, more } of lists) {
    const matches = items.filter(passes);
    const shown = new Set(matches.slice(0, limit));
    for (const item of items) item.hidden = !shown.has(item);
    more.hidden = matches.length > 0 && matches.length <= limit;
    more.disabled = matches.length === 0;
    more.textContent = more.disabled ? "None under this filter" : `Show all ${matches.length}`;
  }
}

function showPanel(panel, shown) {
  const row = panel.closest("tbody");
  for (const each of all(".panel", row)) each.classList.toggle("shown", shown && each === panel);
  for (const cell of all("td > a", row)) cell.ariaExpanded = shown && cell.hash === `#${panel.id}`;
  if (panel.querySelector("[data-of]")) return;
  // A large report stores each plot, and each passage of its scripts, only once.
  for (const plots of all("[data-of]").filter(({ dataset }) => dataset.of === panel.id)) {
    panel.lastElementChild.before(Object.assign(plots.cloneNode(true), { hidden: false }));
  }
  for (const gap of all("[data-p]", panel)) {
    gap.replaceWith(document.getElementById(`p${gap.dataset.p}`).textContent);
  }
}

function follow(hash) {
  const target = document.getElementById(hash.slice(1));
  const panel = target?.closest(".panel");
  if (!panel) return;
  panel.closest("tbody").hidden = false;
  showPanel(panel, true);
  target.querySelector(":scope > .script")?.setAttribute("open", "");
  target.scrollIntoView();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link?.matches(".matrix td > a")) {
    event.preventDefault();
    showPanel(document.getElementById(link.hash.slice(1)), link.ariaExpanded !== "true");
  } else if (link?.hash === location.hash) {
    follow(link.hash);
  }
});

for (const script of navigator.clipboard ? all(".script pre") : []) {
  const copy = button("copy", () =>
    navigator.clipboard.writeText(script.textContent).then(() => (copy.textContent = "Copied")),
  );
  copy.textContent = "Copy";
  script.before(copy);
}

// The address holds the filters, so that a view can be passed on.
const address = new URL(location);
for (const select of filters) {
  select.value = address.searchParams.get(select.name) ?? "";
  if (select.selectedIndex < 0) select.value = "";
  select.onchange = () => {
    refresh();
    address.search = new URLSearchParams(filters.filter((f) => f.value).map((f) => [f.name, f.value]));
    history.replaceState(null, "", address);
  };
}

const bar = document.querySelector(".bar");
new ResizeObserver(() => {
  document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
}).observe(bar);

document.body.classList.remove("static");
document.getElementById("filters").hidden = false;
addEventListener("hashchange", () => follow(location.hash));
refresh();
follow(location.hash);
