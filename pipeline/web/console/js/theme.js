// Light or dark: the system's choice, until the operator makes one.

const KEY = "trackseal.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const colours = new Map();

export function applyTheme() {
  document.documentElement.dataset.theme =
    localStorage.getItem(KEY) ?? (system.matches ? "dark" : "light");
  colours.clear();
  dispatchEvent(new Event("themechange"));
}

export function toggleTheme() {
  localStorage.setItem(KEY, document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  applyTheme();
}

/** A colour of theme.css, for a canvas. */
export function colour(name) {
  if (!colours.has(name)) {
    colours.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`));
  }
  return colours.get(name);
}

system.addEventListener("change", applyTheme);
