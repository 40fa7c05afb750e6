// A prefix as a grid of its parts, read like a page, so that every narrower prefix is a rectangle.

import { h, update } from "./dom.js";
import { bits, directionLabel, packets } from "./format.js";
import { around, groupsOf, holds, indexIn, leafLength, parsePrefix, partOf, prefixText } from "./prefix.js";

const MAP_BITS = 8;
const STEP_MS = 350;
/** Steps for which a finished walk stays in view. */
const LINGER_STEPS = 4;
/** Tints begin at this share of the alarm level: ordinary traffic strays below it all day. */
const UNUSUAL_FROM = 0.5;

const mapState = { walk: null, step: 0, waiting: null, seen: "", pointed: null, focused: 0 };

export const prefixLink = (text, direction) => `#/prefixes/${text}?direction=${direction}`;

/** What the map shows for a prefix: itself or, for a host, its neighbours. */
export const mapScope = (prefix, network) =>
  prefix.length < leafLength(prefix) ? prefix : around(prefix, Math.max(network.length, prefix.length - MAP_BITS));

/** Queue the latest walk through this part of the map. One that found something comes first. */
export function followWalks(walks, scope, direction) {
  const crosses = (walk) => walk.direction === direction && walk.steps.some((step) => holds(scope, parsePrefix(step.prefix)));
  const fresh = walks.filter((walk) => !(Date.parse(walk.at) <= Date.parse(mapState.seen)) && crosses(walk));
  const queued = [mapState.waiting, ...fresh].filter(Boolean);
  mapState.waiting = queued.findLast((walk) => walk.found) ?? queued.at(-1);
  mapState.seen = walks.at(-1)?.at;
}

setInterval(() => {
  const { walk, step, waiting } = mapState;
  const busy = walk && step < walk.steps.length + LINGER_STEPS;
  if (waiting && (!busy || (waiting.found && !walk.found))) update(mapState, { walk: waiting, step: 0, waiting: null });
  else if (busy) update(mapState, { step: step + 1 });
}, STEP_MS);

/** The octet or group of the address that tells neighbouring parts apart, and the one before where it starts again. */
function cellLabel(part, scope) {
  const [width, separator] = part.bits === 32 ? [8, "."] : [16, ":"];
  const [groups, last] = [groupsOf(part), Math.max(0, Math.ceil(part.length / width) - 1)];
  return (groups[last] === "0" && scope.length < last * width ? groups[last - 1] : "") + separator + groups[last];
}

function walkCaption(walk, step, done) {
  const who = walk.trigger === "patrol" ? "TASKS patrol" : "TASKS walk";
  if (!done) return [h("b", who), " testing ", h("span.address", step.prefix)];
  return walk.found ? [h("b", who), " found ", h("span.address", walk.found)] : [h("b", who), " found nothing in ", h("span.address", walk.steps[0].prefix)];
}

/** The map's cells, worked out once for each answer and not for each frame. `alarms` are the open ones. */
export function mapOf(scope, tiles, direction, alarms) {
  const parsed = tiles.map((tile) => [parsePrefix(tile.prefix), tile]);
  const length = parsed.length ? Math.max(...parsed.map(([part]) => part.length)) : Math.min(scope.length + MAP_BITS, leafLength(scope));
  const tileAt = new Map(parsed.map(([part, tile]) => [indexIn(scope, length, part), tile]));
  const busiest = Math.max(1, ...tiles.map((tile) => tile.observed.packets_per_second));
  const outlines = alarms.filter((d) => d.direction === direction).map((d) => ({ prefix: parsePrefix(d.prefix), tone: d.severity }));

  /** The detector stops scoring what is in an open alarm, so the alarm itself colours those cells. */
  function heat(part, tile) {
    const hit = outlines.filter(({ prefix }) => holds(part, prefix) || (tile && holds(prefix, part)));
    if (hit.length) return hit.every(({ prefix }) => holds(prefix, scope)) ? "within" : "alarm";
    return !tile ? "idle" : tile.unusual >= UNUSUAL_FROM ? "unusual" : "normal";
  }

  const cells = Array.from({ length: 2 ** (length - scope.length) }, (_, index) => {
    const [part, tile] = [partOf(scope, length, index), tileAt.get(index)];
    const traffic = tile ? `${bits(tile.observed)}, ${packets(tile.observed)}; expected ${packets(tile.expected)}` : `no ${directionLabel(direction)} traffic`;
    return {
      label: cellLabel(part, scope),
      href: prefixLink(prefixText(part), direction),
      about: `${prefixText(part)}${tile?.name ? ` (${tile.name})` : ""}: ${traffic}`,
      heat: heat(part, tile),
      busy: tile ? Math.sqrt(tile.observed.packets_per_second / busiest).toFixed(1) : 0,
    };
  });
  return { scope, direction, length, cells, outlines };
}

/** `searched` is a host to frame among its neighbours, if any. */
export function addressMap({ scope, direction, length, cells, outlines }, searched) {
  const columns = 2 ** Math.ceil((length - scope.length) / 2);
  const rows = cells.length / columns;
  const unpoint = () => update(mapState, { pointed: null });

  const cell = ({ label, href, about, heat, busy }, index) =>
    h("a.cell", {
      href,
      "aria-label": about,
      tabindex: index === mapState.focused % cells.length ? 0 : -1,
      "data-heat": heat,
      "--busy": busy,
      onpointerenter: () => update(mapState, { pointed: index }),
      onfocus: () => update(mapState, { pointed: index, focused: index }),
      onblur: unpoint,
    }, label);

  /** The place of a prefix on the map, or null if it is elsewhere. */
  function rectangle(prefix) {
    const inner = holds(prefix, scope) ? scope : prefix;
    if (!holds(scope, inner)) return null;
    const [index, size] = [indexIn(scope, length, inner), 2 ** Math.max(0, length - inner.length)];
    return {
      "--x": (index % columns) / columns,
      "--y": Math.floor(index / columns) / rows,
      "--width": Math.min(size, columns) / columns,
      "--height": Math.ceil(size / columns) / rows,
    };
  }

  function onkeydown(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (!move || event.altKey) return;
    event.preventDefault();
    event.currentTarget.children[mapState.focused + move]?.focus();
  }

  const { walk, step, pointed } = mapState;
  const current = walk?.direction === direction ? walk.steps[Math.min(step, walk.steps.length - 1)] : null;
  const walker = current && rectangle(parsePrefix(current.prefix));
  return [
    h("div.map", { "--columns": columns },
      h("div.cells", { role: "group", "aria-label": `Parts of ${prefixText(scope)}; arrow keys move, Enter zooms in`, onkeydown, onpointerleave: unpoint },
        cells.map(cell)),
      h("div.frame.walker", { ...walker, hidden: !walker, "data-resting": walker && step >= walk.steps.length + LINGER_STEPS }),
      [...outlines, ...(searched ? [{ prefix: searched, tone: "info" }] : [])].map(({ prefix, tone }) => {
        const place = rectangle(prefix);
        return place && h("div.frame", { ...place, "data-tone": tone });
      })),
    h("div.map-footer",
      h("p.note", cells[pointed]?.about ?? (walker ? walkCaption(walk, current, step >= walk.steps.length) : `Each cell is a /${length}. Choose one to zoom in.`)),
      h("div.legend", h("span", { "data-heat": "normal" }, "Normal"), h("span", { "data-heat": "unusual" }, "Unusual"), h("span", { "data-heat": "alarm" }, "In an alarm"))),
  ];
}
