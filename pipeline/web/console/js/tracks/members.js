// Links between tracks. The page's state holds only members; addresses and requests name links.

/** @typedef {import("./fleet.js").Track} Track */

/**
 * Each link's members.
 * @param {Track[]} tracks
 */
export const linksOf = (tracks) =>
  Map.groupBy(
    tracks.filter(({ link }) => link),
    ({ link }) => link,
  );

/** The member to open at `time`: the latest that had begun and not ended, or else the nearest. */
export function memberAt(members, time) {
  const begun = members.filter(({ first }) => first <= time);
  if (!begun.length) return members.reduce((a, b) => (b.first < a.first ? b : a));
  const seen = ({ last }) => Math.min(last, time);
  return begun.reduce((a, b) => ((seen(b) - seen(a) || b.first - a.first) > 0 ? b : a));
}

/**
 * The names, with a link's in the place of its members where all of them are there.
 * @param {Track[]} tracks
 * @param {string[]} names
 */
export function shortened(tracks, names) {
  const [chosen, linkOf] = [new Set(names), new Map()];
  for (const [link, members] of linksOf(tracks))
    if (members.every(({ name }) => chosen.has(name)))
      for (const { name } of members) linkOf.set(name, link);
  return [...new Set(names.map((name) => linkOf.get(name) ?? name))];
}

/** The values of an address, with members in the place of the links that it names. */
export function withMembers(values, tracks) {
  const links = linksOf(tracks);
  const selected = values.selected.flatMap(
    (wanted) => links.get(wanted)?.map(({ name }) => name) ?? wanted,
  );
  const picked = links.get(values.pick);
  const pick = picked ? memberAt(picked, values.time ?? Infinity).name : values.pick;
  return { ...values, selected: [...new Set(selected)], pick };
}

/** Without the places where a member was last seen, if another of its link has been seen since. */
export function withoutEarlierMembers(positions, tracks) {
  const linkOf = new Map(tracks.filter(({ link }) => link).map(({ name, link }) => [name, link]));
  const latest = new Map();
  for (const { track, t } of positions.filter(({ track }) => linkOf.has(track)))
    latest.set(linkOf.get(track), Math.max(t, latest.get(linkOf.get(track)) ?? t));
  return positions.filter(
    ({ track, t, present }) => present || !(t < latest.get(linkOf.get(track))),
  );
}
