const search = document.getElementById("search");
const changes = [...document.querySelectorAll("article")];
const texts = changes.map((change) => change.querySelector("pre").textContent.toLowerCase());

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  changes.forEach((change, at) => {
    change.hidden = !words.every((word) => texts[at].includes(word));
  });
  for (const section of document.querySelectorAll("section")) {
    section.hidden = !section.querySelector("article:not([hidden])");
  }
  document.body.classList.toggle("searching", words.length > 0);
  const shown = changes.filter((change) => !change.hidden).length;
  document.getElementById("count").value = `${shown} of ${changes.length} entries`;
}

function move(step) {
  const shown = changes.filter((change) => !change.hidden);
  const next = shown[Math.max(0, shown.indexOf(document.activeElement.closest("article")) + step)];
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "start" });
}

function clear() {
  search.value = "";
  search.blur();
  filter();
}

const typingKeys = { Enter: () => move(1), Escape: clear };
const readingKeys = { j: () => move(1), k: () => move(-1), "/": () => search.focus(), Escape: clear };

document.addEventListener("keydown", (event) => {
  const action = (event.target === search ? typingKeys : readingKeys)[event.key];
  if (action && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    action();
  }
});

document.getElementById("theme").addEventListener("click", () => {
  const settings = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  settings.theme = (settings.theme ?? system) === "dark" ? "light" : "dark";
});

search.addEventListener("input", filter);
filter();
