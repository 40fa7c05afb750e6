// The banner that says how things stand.

import { acknowledgeButton } from "./actions.js";
import { brief, detectionLink } from "./brief.js";
import { h } from "./dom.js";
import { needsAttention } from "./exporters.js";
import { bits, count, duration, packets, percent, plural } from "./format.js";
import { prefixLink } from "./map.js";
import { mitigationAdvice } from "./mitigations.js";
import { around, leafLength, parsePrefix, prefixText } from "./prefix.js";
import { badge, bar, copyButton, figure, note, snippet } from "./widgets.js";

const banner = (tone, word, title, ...body) =>
  h("section.banner", { "data-tone": tone }, h("header", badge(tone, word), h("h1", title)), body);

function totals({ traffic, active_hosts: hosts, networks, exporters }) {
  const active = exporters.filter((exporter) => !needsAttention(exporter)).length;
  const flowing = (label, rates) => rates && figure(label, [bits(rates), " ", h("small", packets(rates))]);
  return h("dl.figures.totals",
    flowing("Inbound", traffic.in), flowing("Outbound", traffic.out),
    figure("Active hosts", [count(hosts), " ", h("small", `in ${plural(networks, "network")}`)]),
    figure("Exporters", [count(active), " ", h("small", active < exporters.length ? `and ${count(exporters.length - active)} silent` : "sending")]));
}

function howToSend({ udp }, access, network) {
  const url = new URL(".", document.baseURI).href;
  const inside = parsePrefix(network);
  const record = { dst_addr: prefixText(around(inside, leafLength(inside))).split("/")[0], packets: 10, bytes: 4000 };
  const authorization = access.tokens_required ? ' -H "Authorization: Bearer $PREFIXHUNTER_INGEST_TOKEN"' : "";
  return h("div.ways",
    h("div.stack", h("h2", "From routers"),
      udp.length
        ? note("Export NetFlow, IPFIX or sFlow to this machine. It listens for all of them on UDP ", h("code", udp.join(", ")), ".")
        : [note("No UDP port is open. For NetFlow, IPFIX and sFlow, start the service again with:"), snippet("--udp 0.0.0.0:2055")]),
    h("div.stack", h("h2", "From a collector or a file"), snippet(`goflow2 | prefixhunter send - --to ${url.slice(0, -1)}`)),
    h("div.stack", h("h2", "One record, to try it"), snippet(`curl ${url}v1/flows${authorization} -d '${JSON.stringify(record)}'`)));
}

export function stateBanner({ status, access }, { state, prefix, detection }, mitigations, network) {
  const toExporters = h("a", { href: "#/exporters" }, "See the exporters");
  switch (state) {
    case "detected":
      return brief(detection, {
        now: status.clock,
        instead: mitigationAdvice(mitigations),
        buttons: [
          status.open_alarms > 1 && h("a.others", { href: "#/detections?state=open" }, `${plural(status.open_alarms - 1, "other alarm")} open`),
          detection.rule && copyButton("Copy rule", detection.rule.text),
          acknowledgeButton(detection, access),
          h("a.button.primary", { href: detectionLink(detection.id) }, "Details"),
        ],
      });
    case "blind":
      return status.records_accepted || status.exporters.length
        ? banner("warning", "blind", "No flows are arriving, so an attack would go unseen", note(toExporters, " for when each was last heard."))
        : banner("info", "waiting", "No flows yet: send some", howToSend(status, access, network));
    case "learning":
      return banner("info", "learning", `Learning what is normal: ${percent(Math.floor(100 * status.learning_progress) / 100)}`,
        bar(status.learning_progress),
        note(`About ${duration(Math.ceil(status.learning_seconds_left))} to go. Until then, only blatant floods and fixed ceilings raise alarms.`),
        totals(status));
    case "searching":
      return banner("info", "searching", ["No alarm, but looking closely at ", h("a.address", { href: prefixLink(prefix, "in") }, prefix)], totals(status));
    default:
      return banner("good", "quiet", "Traffic is as expected", totals(status));
  }
}
