// Zones as the map draws them.

import { get } from "../data.js";

export async function fetchZones() {
  const ring = (points) => ({ x: points.map(([x]) => x), y: points.map(([, y]) => y) });
  return (await get("zones")).map(({ name, frame, polygons }) => ({
    name,
    frame,
    rings: polygons.flat().map(ring),
  }));
}
