// The tracks that a draft cites, each on a small map with its receipts' verdicts.

import { get, isOutage } from "../data.js";
import { h } from "../dom.js";
import { atOrAfter, count, dateTime, duration, iso, SECOND } from "../format.js";
import { href } from "../link.js";
import { layer } from "../map/canvas.js";
import { paintGrid, paintScale, paintZone } from "../map/ground.js";
import { paintLine } from "../map/marks.js";
import { fitted, Projection } from "../map/projection.js";
import { fetchScene, lines } from "../map/stretch.js";
import { fetchZones } from "../map/zones.js";
import { verdictBadge } from "../receipts.js";
import { badge } from "../widgets.js";

const MAPS = 8;

export async function loadCited(citations) {
  const tracks = citations.map(async (cited, index) => {
    const [from, to] = [Date.parse(cited.from), atOrAfter(cited.to)];
    const drawn = index < MAPS ? await linesOf(cited, from, to).catch(noLines) : null;
    return { cited, from, to, drawn };
  });
  const [zones, ...loaded] = await Promise.all([fetchZones(), ...tracks]);
  return { zones, tracks: loaded };
}

/** An outage must not read as "no data". */
const noLines = (error) => (isOutage(error) ? Promise.reject(error) : null);

export function citedTracks({ zones, tracks }, signal) {
  const figures = tracks.map(({ cited, from, to, drawn }) => {
    const verdicts = Map.groupBy(cited.receipts, ({ verdict }) => verdict);
    const link = href("tracks", {
      frame: drawn?.frame,
      track: cited.track,
      pick: cited.track,
      t: iso(to),
      from: iso(from - SECOND),
      to: iso(to + SECOND),
    });
    const known = drawn?.lines.length > 0 || cited.receipts.length > 0;
    return h(
      "figure.cited",
      drawn?.lines.length > 0 && smallMap(cited.track, drawn, zones, signal),
      h(
        "figcaption",
        h(
          "div.row",
          h("strong.grow", known ? h("a", { href: link }, cited.track) : cited.track),
          [...verdicts.keys()].map(verdictBadge),
          !verdicts.size && badge(known ? "provisional" : "no data", "warn"),
        ),
        h(
          "small",
          `${dateTime(from)} · ${duration(to - from)} · ${count(cited.receipts.length, "receipt")}`,
        ),
        !known && h("p.hint", "The store holds nothing for this period that your token covers."),
      ),
    );
  });
  return h("section.card", h("h2", "Cited tracks"), h("div.citations", figures));
}

async function linesOf({ track, receipts }, from, to) {
  const frame = receipts[0]?.frames[0] ?? (await get("where", { track, at: iso(to) })).frame;
  return { frame, lines: lines(await fetchScene(frame, from, to, { track })) };
}

function smallMap(track, drawn, zones, signal) {
  const shapes = drawn.lines.map(({ points }) => ({
    x: points.map(({ x }) => x),
    y: points.map(({ y }) => y),
  }));
  const { canvas } = layer((pen, width, height) => {
    const view = fitted(shapes, width, height);
    const map = new Projection({ ...view, span: Math.max(view.span * 1.1, 5) }, width, height);
    paintGrid(pen, map, { numbered: false });
    for (const zone of zones) if (zone.frame === drawn.frame) paintZone(pen, map, zone, false);
    for (const line of drawn.lines) paintLine(pen, map, line);
    paintScale(pen, map, 6);
  }, signal);
  return Object.assign(canvas, { role: "img", ariaLabel: `The path of ${track}` });
}
