// Line icons on a 20 by 20 grid.

const PATHS = {
  play: "M6.5 4.5v11l9-5.5z",
  pause: "M7 4.5v11M13 4.5v11",
  plus: "M10 4.5v11M4.5 10h11",
  minus: "M4.5 10h11",
  fit: "M3.5 7.5v-4h4M12.5 3.5h4v4M16.5 12.5v4h-4M7.5 16.5h-4v-4",
  box: "M3.5 6V3.5H6M8.5 3.5h3M14 3.5h2.5V6M16.5 8.5v3M16.5 14v2.5H14M11.5 16.5h-3M6 16.5H3.5V14M3.5 11.5v-3",
  close: "M5 5l10 10M15 5L5 15",
  theme: "M10 3a7 7 0 100 14 7 7 0 000-14zM10 3v14M10 7l3-3M10 11l5.5-5.5M10 15l6.5-6.5",
  span: "M3 10h14M6 7l-3 3 3 3M14 7l3 3-3 3",
};

export function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  svg.setAttribute("viewBox", "0 0 20 20");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
