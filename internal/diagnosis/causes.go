package diagnosis

import (
	"regexp"

	"github.com/samber/lo"
)

// place is where a failure shows.
type place int

const (
	inUnit place = 1 << iota
	inBootstrapIgnition
	inMasterIgnition
	anywhere = inUnit | inBootstrapIgnition | inMasterIgnition
)

// cause is a known reason for a failure. Each has a fixture of the same name
// in testdata/diagnosis/causes.
type cause struct {
	id string
	in place
	// patterns are tried on the lines of a failure. A pattern's one capturing
	// group, if it has one, is the subject: a host, an image or a file.
	patterns []*regexp.Regexp
	// conclusive marks a message that means trouble even while its unit has
	// recorded no failure.
	conclusive bool
	// summary has SUBJECT where the subject goes, and unnamed stands in for it.
	summary, unnamed string
	remedy           string
}

const (
	requestTo = `https?://(?:[^/\s"]*@)?([^/\s"@]+)\S*: `
	viaMirror = `Mirrors also failed: \[`
	rejection = `(?:unauthorized|invalid username/password|authentication required|requested access to the resource is denied)`
	absence   = `(?:manifest unknown|name unknown|repository not found)`
	distrust  = `x509: certificate (?:signed by unknown authority|is valid for|is not valid for any names|relies on legacy Common Name)`
	expiry    = `x509: certificate has expired or is not yet valid`

	newAssets = "destroy the cluster, make new assets and apply again."
)

// causes is in order of precedence: the first that matches explains a failure.
var causes = []cause{
	{
		id: "disk-full", in: anywhere, conclusive: true,
		patterns: compile(`(?i)\b(?:writ|mkdir|creat|open|cop)\w*\b.*no space left on device`, `min-free-space-\w+ .*would be exceeded`),
		summary:  "the machine's disk is full",
		remedy: "Give the control plane a larger root volume or flavor, which the bootstrap machine shares; " +
			"100 GB is enough. Then " + newAssets,
	},
	{
		id: "bad-manifest", in: inUnit, conclusive: true,
		// "unable to get REST mapping" is not here: every bootstrap prints it
		// until the operators have made their CRDs.
		patterns: compile(
			`unable to (?:convert|decode) asset "([^"]+)"`,
			`"([^"]+\.(?:ya?ml|json))":? .*(?: is invalid: |cannot be handled as a )`,
			`error parsing "?([^\s":]+\.(?:ya?ml|json))`),
		summary: "the manifest SUBJECT is not valid",
		remedy:  "Mend or remove that manifest before `openshift-install create ignition-configs`: " + newAssets,
	},
	{
		id: "dns", in: anywhere,
		patterns: compile(
			`lookup ([\w.-]+)(?: on \S+)?: (?:no such host|server misbehaving|Temporary failure in name resolution|i/o timeout|(?:read|dial) (?:udp|tcp) )`,
			`Could not resolve (?:host|proxy): ([\w.-]+)`),
		summary: "the host SUBJECT does not resolve",
		remedy: "Check that the name servers of the machine's network answer for that name, and that no DNS filter blocks it. " +
			"Registries send downloads on to other hosts, which an allow-list must name too.",
	},
	{
		id: "certificate-expired", in: anywhere,
		patterns: compile(requestTo+`.*`+expiry, expiry),
		summary:  "the certificate of SUBJECT has expired or is not yet valid", unnamed: "a server",
		remedy: "If it is the cluster's own, the assets are too old, since they last 24 hours: " + newAssets +
			" Otherwise renew it. Check the machine's clock too.",
	},
	{
		id: "certificate-untrusted", in: anywhere,
		patterns: compile(requestTo+`.*`+distrust, distrust),
		summary:  "the certificate of SUBJECT is not trusted", unnamed: "a server",
		remedy: "For a mirror, a proxy or a cloud, put its CA in additionalTrustBundle and check that the certificate names the host. " +
			"For the cluster's own API or port 22623, the .ign files come from different runs of openshift-install. Either way, " + newAssets,
	},
	{
		id: "proxy-refused", in: anywhere,
		// Go reports a refused CONNECT as the bare text of its status.
		patterns: compile(
			`proxyconnect tcp: (?:dial tcp (\S+): )?`,
			`(?:Get|Head) "?https://\S+: (?:Proxy Authentication Required|Forbidden|Service Unavailable|Bad Gateway)`),
		summary: "the proxy SUBJECT refused or did not answer",
		remedy: "Check the address and credentials in install-config.yaml's proxy, that the machine network can reach the proxy, " +
			"and that the proxy allows the host in the quoted line.",
	},
	{
		id: "pull-secret", in: inUnit,
		patterns: compile(viaMirror+`([^/\s]+)/.*`+rejection, `docker://([^/\s]+)/.*`+rejection, `reading manifest \S+ in ([^/\s]+)/.*`+rejection),
		summary:  "the registry SUBJECT rejected the pull secret",
		remedy: "Try the image with `podman pull --authfile`; some registries answer the same for a repository that does not exist. " +
			"With a pullSecret that works, " + newAssets,
	},
	{
		id: "mirror-image-missing", in: inUnit,
		patterns: compile(viaMirror + `(\S+): .*` + absence),
		summary:  "the mirror lacks the image SUBJECT",
		remedy:   "Mirror the release that this openshift-install is pinned to, and check the repositories in imageDigestSources.",
	},
	{
		id: "image-missing", in: inUnit,
		patterns: compile(`docker://(\S+): .*` + absence),
		summary:  "the registry does not have the image SUBJECT",
		remedy:   "Nightly releases are pruned after a time. With an openshift-install whose release still exists, " + newAssets,
	},
	{
		id: "proxy-missing", in: inUnit | inBootstrapIgnition,
		// Only the ports of the web and of Glance: the cluster's own need no proxy.
		patterns: compile(requestTo + `dial tcp \S+:(?:443|80|9292|13292): ` +
			`(?:i/o timeout|connect: (?:network is unreachable|no route to host|connection timed out))`),
		summary: "SUBJECT cannot be reached directly, and no proxy was used for it",
		remedy: "If the site needs a proxy, set httpsProxy in install-config.yaml and see that noProxy does not cover the host. " +
			"Otherwise check the route out: NAT gateway or router, and firewalls.",
	},
	{
		id: "ignition-fetch", in: inBootstrapIgnition,
		patterns: compile(`GET error: |GET result: |failed to fetch config`),
		summary:  "the bootstrap machine could not fetch bootstrap.ign",
		remedy: "Forbidden or Unauthorized means that the URL or token expired before the machine booted, or that a policy denies the read. " +
			"Otherwise check the way from the machine to the host in the quoted line. Then destroy the cluster and apply again.",
	},
	{
		id: "masters-no-config", in: inMasterIgnition,
		patterns: compile(`GET error: |GET result: `, sshUnreachable.String()),
		summary:  "control-plane machines never fetched their config",
		remedy: "They fetch it from the bootstrap machine on port 22623, through api-int or the API VIP. Check that the " +
			"machine-config-server container runs there, that its target is healthy, and that groups and firewalls admit the port.",
	},
}

var conclusiveCauses = lo.Filter(causes, func(c cause, _ int) bool { return c.conclusive })

func compile(patterns ...string) []*regexp.Regexp {
	return lo.Map(patterns, func(pattern string, _ int) *regexp.Regexp { return regexp.MustCompile(pattern) })
}
