// Client-side behavior: the theme, keyboard shortcuts, copying, and following the end of a log.

const storedTheme = localStorage.getItem("theme");
const isDark = () => document.documentElement.dataset.theme === "dark";
document.documentElement.dataset.theme =
  storedTheme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

function toggleTheme() {
  document.documentElement.dataset.theme = isDark() ? "light" : "dark";
  localStorage.setItem("theme", document.documentElement.dataset.theme);
}

async function copyText(text) {
  // Browsers offer the clipboard only on https and loopback.
  if (!navigator.clipboard) return prompt("Copy this:", text);
  await navigator.clipboard.writeText(text);
  Quasar.Notify.create("Copied.");
}

// After the first click of a double-click, a dialog or another row may be under the pointer.
function ignoreRepeatedClick(event) {
  if (event.detail < 2 || event.target.closest("thead, .pager, input, .q-checkbox")) return;
  event.stopPropagation();
  if (event.type === "click") event.preventDefault();
}
document.addEventListener("mousedown", ignoreRepeatedClick, true); // which would close the dialog
document.addEventListener("click", ignoreRepeatedClick, true);

document.addEventListener("click", ({ target }) => {
  if (target.closest(".theme")) toggleTheme();
  target.closest(":not(.follow) + .history-pager button")?.parentElement.previousElementSibling.scrollTo(0, 0);
  if (target.closest("[data-copy]")) copyText(target.closest("[data-copy]").dataset.copy);
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("textarea, input:not([type=checkbox]), .q-dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const shortcut = {
    "/": () => document.querySelector(".search input")?.focus(),
    "?": () => document.getElementById("shortcuts").togglePopover(),
    t: toggleTheme,
  }[event.key];
  if (shortcut) {
    event.preventDefault();
    shortcut();
  } else if (/^[1-9]$/.test(event.key)) {
    document.querySelectorAll(".sections a")[event.key - 1]?.click();
  }
});

const scrolledUpPanes = new WeakSet();
document.addEventListener(
  "scroll",
  ({ target: pane }) => {
    if (!pane.classList?.contains("follow")) return;
    scrolledUpPanes[pane.scrollHeight - pane.scrollTop - pane.clientHeight > 24 ? "add" : "delete"](pane);
  },
  true,
);
new MutationObserver(() => {
  for (const pane of document.querySelectorAll(".follow")) {
    if (!scrolledUpPanes.has(pane)) pane.scrollTop = pane.scrollHeight;
  }
}).observe(document.documentElement, { childList: true, subtree: true });
