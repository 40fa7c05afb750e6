// Prefixes as {bits, first, length}: 32 or 128, the first address as a BigInt, and the mask length.

/** The narrowest prefix that is counted on its own. */
export const leafLength = (prefix) => (prefix.bits === 32 ? 32 : 64);

function addressNumber(text) {
  if (/^\d{1,3}(\.\d{1,3}){3}$/.test(text)) {
    const octets = text.split(".").map(BigInt);
    return octets.every((octet) => octet < 256) ? octets.reduce((sum, octet) => (sum << 8n) | octet) : null;
  }
  if (!/^[\da-f:.]+$/i.test(text) || !URL.canParse(`http://[${text}]`)) return null;
  const [head, tail = []] = new URL(`http://[${text}]`).hostname.slice(1, -1).split("::").map((half) => half.split(":").filter(Boolean));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail];
  return BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`);
}

/** The prefix of this length around a prefix's first address. */
export function around({ bits, first }, length) {
  const spare = BigInt(bits - length);
  return { bits, first: (first >> spare) << spare, length };
}

/** An address or a prefix, or null. Host bits are cleared, and an address gives its leaf. */
export function parsePrefix(text) {
  const [, address, length] = /^\s*([^/\s]+)\s*(?:\/\s*(\d+))?\s*$/.exec(text) ?? [];
  const first = address ? addressNumber(address) : null;
  const prefix = { bits: address?.includes(":") ? 128 : 32, first };
  if (first === null || Number(length) > prefix.bits) return null;
  return around(prefix, Math.min(Number(length ?? prefix.bits), leafLength(prefix)));
}

/** The address as octets in decimal, or as groups in hexadecimal. */
export function groupsOf({ bits, first }) {
  const [width, base] = bits === 32 ? [8, 10] : [16, 16];
  return Array.from({ length: bits / width }, (_, i) => BigInt.asUintN(width, first >> BigInt(bits - width * (i + 1))).toString(base));
}

export function prefixText(prefix) {
  const groups = groupsOf(prefix);
  const address = prefix.bits === 32 ? groups.join(".") : new URL(`http://[${groups.join(":")}]`).hostname.slice(1, -1);
  return `${address}/${prefix.length}`;
}

export const holds = (outer, inner) =>
  outer.bits === inner.bits && outer.length <= inner.length && around(inner, outer.length).first === outer.first;

/** Part number `index` of a prefix cut into prefixes of `length`, and the reverse. */
export const partOf = (outer, length, index) => ({ ...outer, length, first: outer.first + (BigInt(index) << BigInt(outer.bits - length)) });
export const indexIn = (outer, length, inner) => Number((inner.first - outer.first) >> BigInt(outer.bits - length));
