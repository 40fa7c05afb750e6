"""What may be filtered at all, and what without asking. Every target passes through here."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Network, IPv6Network, collapse_addresses

from prefixhunter.detect import rules
from prefixhunter.detect.detection import Detection, Rule
from prefixhunter.model import Network
from prefixhunter.outputs.mitigation.record import Target
from prefixhunter.outputs.options import MitigationSettings

MIN_TRUSTED_SHARE = 0.99
"""Anyone who can reach a UDP port can forge records, so nearly all the evidence must be trusted."""
MIN_ATTACK_SHARE = 0.5
IDLE_PACKETS_PER_SECOND = 1.0
"""About what scanners send to an address that nobody uses. Cutting that harms no one."""


class Guards:
    def __init__(self, settings: MitigationSettings, networks: Sequence[Network]) -> None:
        self.settings = settings
        self._monitored: list[Network] = [
            *collapse_addresses(n for n in networks if isinstance(n, IPv4Network)),
            *collapse_addresses(n for n in networks if isinstance(n, IPv6Network)),
        ]

    @property
    def targets(self) -> list[Target]:
        both: tuple[Target, ...] = ("exabgp", "script")
        return [target for target in both if getattr(self.settings, target)]

    def choose(self, detection: Detection, target: Target) -> Rule | None:
        """Of the rules that the target takes, the first that meets the fewest objections."""
        if target == "script":
            return rules.blackhole(detection)
        exabgp = self.settings.exabgp
        assert exabgp
        hop = exabgp.next_hop_v4 if detection.prefix.version == 4 else exabgp.next_hop_v6
        made = {"flowspec": rules.flowspec(detection)}
        if detection.direction == "in":  # a blackhole stops nothing that the address sends
            made["blackhole"] = rules.blackhole(detection, str(hop), exabgp.communities)
        return min(
            (rule for type in exabgp.rules if (rule := made.get(type))),
            key=lambda rule: (any(self.refusals(rule)), any(self.doubts(detection, rule))),
            default=None,
        )

    def refusals(self, rule: Rule, routes: int = 0) -> Iterator[str]:
        """Why not even an approval can apply the rule, if it would bring its target to `routes`."""
        settings, prefix = self.settings, rule.prefix
        if not any(n.overlaps(prefix) and n.prefixlen <= prefix.prefixlen for n in self._monitored):
            yield f"{prefix} is not inside the monitored prefixes"
        for protected in filter(prefix.overlaps, settings.protected):
            yield f"{protected} is protected"
        widest = settings.widest_v4 if prefix.version == 4 else settings.widest_v6
        if prefix.prefixlen < widest:
            yield f"{prefix} is wider than /{widest}"
        if routes > settings.max_routes:
            yield f"it would pass the cap of {settings.max_routes} routes"

    def doubts(self, detection: Detection, rule: Rule) -> Iterator[str]:
        """Why the rule needs approval."""
        if self.settings.mode == "manual":
            yield "the mode is manual"
        if detection.severity != "critical":
            yield "the alarm is not critical"
        if detection.evidence.origin == "session":
            yield "it was reported by an ask/tell session"
        elif detection.evidence.trusted_share < MIN_TRUSTED_SHARE:
            yield "its records are not all from allow-listed exporters or authenticated senders"
        if rule.attack_share < MIN_ATTACK_SHARE:
            yield f"it would stop only {rule.attack_share:.0%} of the attack"
        if rule.normal_share > self.settings.max_normal_share:
            cut = rule.normal_share * sum(rules.normal_packets(detection).values())
            if not rules.has_baseline(detection):
                yield f"what is normal for {rule.prefix} is not yet known"
            elif cut >= IDLE_PACKETS_PER_SECOND:
                yield (
                    f"it would cut up to {rule.normal_share:.0%} of the normal traffic of "
                    f"{rule.prefix}, which is more than max_normal_share"
                )
