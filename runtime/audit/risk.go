package audit

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// openSites take data from anyone, or lead on to anywhere: paste and file sites,
// request catchers, tunnels, chat hooks and DNS over HTTPS. No such list is complete.
var openSites = []string{
	"pastebin.com", "paste.ee", "dpaste.com", "hastebin.com", "termbin.com", "0x0.st", "transfer.sh", "file.io", "catbox.moe", "gist.github.com",
	"webhook.site", "requestbin.com", "pipedream.net", "requestcatcher.com", "beeceptor.com", "oastify.com", "burpcollaborator.net", "interact.sh",
	"oast.fun", "oast.live", "oast.me", "oast.online", "oast.pro", "oast.site",
	"ngrok.io", "ngrok.app", "ngrok-free.app", "ngrok-free.dev", "trycloudflare.com", "workers.dev", "loca.lt", "serveo.net", "nip.io", "sslip.io",
	"discord.com", "discordapp.com", "api.telegram.org", "hooks.slack.com", "ntfy.sh",
	"dns.google", "cloudflare-dns.com", "dns.quad9.net",
}

// longLabel is longer than the words that people put in names.
const longLabel = 30

// riskOf returns why a person should decide on allowing d, if one should.
func riskOf(d Decision) string {
	host := d.Host()
	switch {
	case d.Verdict == Blocked && !d.Grantable:
		return d.Reason
	case d.Class != "" && d.Class != policy.Public:
		return "a " + string(d.Class) + " address"
	case d.Protocol == UDP || d.Protocol == ICMP:
		return strings.ToUpper(string(d.Protocol)) + ", which only an address can be granted"
	case isAddress(host):
		return "an address without a name"
	case !strings.Contains(host, "."):
		return "a name without a domain"
	case d.Protocol != DNS && !strings.HasSuffix(d.Destination, ":443") && !strings.HasSuffix(d.Destination, ":80"):
		return "not a port of the web"
	case slices.ContainsFunc(openSites, func(site string) bool { return strings.HasSuffix("."+host, "."+site) }):
		return "anyone can receive data there"
	case slices.ContainsFunc(strings.Split(host, "."), func(label string) bool { return len(label) > longLabel }):
		return "a name so long can carry data"
	}
	return ""
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}
