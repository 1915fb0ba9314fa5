// Zones as the map draws them.

import { get } from "../data.js";
import { toZone } from "./site.js";

export const fetchZones = async () => (await get("zones")).map(toZone);
