package credentials

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
)

// The user's own programs read a file's real values, and send them where its other variables say. This file
// finds the edits that change where that is. It compares texts that have placeholders, so its answer reveals no value.

var errRedirected = errors.New("it could send a credential to another server")

// checkServers fails if the program that reads the file could send a hidden value to a server that it did not before.
// edited is the guest's text, and restored that with the real values.
func (v View) checkServers(edited, restored string) error {
	switch format := v.rule.Format; {
	case len(v.hidden) == 0:
	case format == GitConfig:
		var values []string
		for _, s := range v.hidden {
			values = append(values, strings.Trim(s.value, `"@`))
		}
		return checkGitConfig(v.real, restored, values)
	case format == Env:
		return routesOf(v.Text).check(routesOf(edited), nil)
	case format == Settings, format == JSON:
		return checkSettings(format, v.Text, edited)
	}
	return nil
}

// routes holds, by name and in the file's order, the values of the variables that can steer a credential.
// A line that is no plain assignment is among them, without a name, because programs differ in what they make of it.
type routes map[string][]string

var (
	plainAssignment = lazy.Regexp(`^(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\["\\nrt$])*)"|'([^']*)'|([^"'\\]*?))(?:[ \t]+#.*)?$`)
	// shellSyntax starts another assignment or a command, in a value without quotes.
	shellSyntax = lazy.Regexp(`[;|<>]|&[\s&]|\s[\w.-]+\s*=`)
)

// maxExpanded bounds a value in which references have been replaced.
const maxExpanded = 4096

func routesOf(text string) routes {
	text = privateKeyBlock().ReplaceAllStringFunc(strings.TrimPrefix(text, "\ufeff"), func(key string) string {
		if pemLines().MatchString(key) {
			return "PEM"
		}
		return key
	})
	found, values := routes{}, map[string]string{}
	var assignments [][2]string
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune("\r\n\u2028\u2029", r) }) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if m := plainAssignment().FindStringSubmatch(line); m == nil || shellSyntax().MatchString(m[4]) {
			found[""] = append(found[""], line)
		} else {
			assignments, values[m[1]] = append(assignments, [2]string{m[1], m[2] + m[3] + m[4]}), m[2]+m[3]+m[4]
		}
	}
	// Some programs take the first of a name's values and some the last, so a reference to such a name is not resolved.
	counts := map[string]int{}
	for _, a := range assignments {
		if counts[a[0]]++; counts[a[0]] > 1 {
			values[a[0]] = "$" + a[0]
		}
	}
	for _, a := range assignments {
		route, steers := routeOf(a[0], a[1], values)
		if steers || isAddressName(a[0]) {
			found[a[0]] = append(found[a[0]], route)
		}
	}
	return found
}

// pemLines is a private key with nothing between its first and last line that could be an assignment.
var pemLines = lazy.Regexp(`^` + keyHeader + `(?:\s|\\[rn]|[A-Za-z0-9+/])*=*(?:\s|\\[rn])*-----END [A-Z0-9 ]*-----$`)

// local is the route of an address that stays on the user's machine, and unset that of an empty one.
const local, unset = "(local)", ""

// routeOf returns what a variable says about where credentials go, and whether that is anywhere else than this machine.
func routeOf(name, value string, values map[string]string) (route string, steers bool) {
	value, resolved := expand(value, values)
	switch {
	case !resolved, isTrustName(name):
		return value, true
	case value == "":
		return unset, false
	case isLocalList(name, value):
		return local, false
	case strings.Contains(value, "://"):
		return withoutDatabase(value), true
	}
	return value, isAddressName(name) && !isSwitch().MatchString(value) || hasHost(name, value)
}

// expand replaces references to the file's variables. resolved is false for a value that runs a
// command, or that takes in a credential anywhere but as the password of a local URL.
func expand(value string, values map[string]string) (expanded string, resolved bool) {
	resolved = !strings.Contains(value, "$(") && !strings.Contains(value, "`")
	size, passwords := len(value), localPassword().FindStringSubmatch(value)
	expanded = os.Expand(value, func(name string) string {
		other, defined := values[name]
		isPassword := passwords != nil && passwords[1] == name && strings.Count(value, name) == 1
		size += len(other)
		if size > maxExpanded || strings.ContainsAny(name+other, "$:`") && !isLocalList(name, other) || !isPassword && (isSecretName(name) || hasPlaceholder(other)) {
			resolved = false
		}
		if !defined || size > maxExpanded {
			return "$" + name
		}
		return other
	})
	return expanded, resolved
}

var (
	localPassword = lazy.Regexp(`^\w[\w+]*://[\w${}]*:\$\{?(\w+)\}?@`)
	isSwitch      = lazy.Regexp(`(?i)^(true|false|yes|no|on|off|\d{1,5})$`)
	// addressWord matches a word of a name, also one that is run together as in PGHOST.
	addressWord = lazy.Regexp(`(host|hostname|hostaddr|server|endpoint|url|uri|proxy|addr|address|domain|dsn|gateway|registry|broker)s?$|^(base|site)$`)
	// tenantWord is in the name of a value from which a client makes a host's name, as Azure's and Snowflake's do.
	tenantWord = lazy.Regexp(`^(subdomain|resource|account|instance|tenant|cluster|shop)$`)
	// trustName decides which certificates count, how names are resolved, or where a connection's keys are written.
	trustName = lazy.Regexp(`(?i)cert|ca_?(bundle|file|path)|^ca$|(ssl|tls)[_-]?(no[_-]?)?(verify|reject)|verify[_-]?(ssl|tls)|httpsverify|strict[_-]?ssl|insecure|keylog|hostaliases|localdomain|no_?proxy`)
	// localAddress has a host that is a loopback address or a single label, such as the name of a Compose service.
	localAddress = lazy.Regexp(`^(?:[A-Za-z][\w+:]*://(?:[\w.%:+=!*~$-]*@)?)?([\w.-]*|\[[0-9a-f:]+\])(?::\d{1,5})?(/[\w./~%+:-]*)?(\?[\w.%=&+-]*)?$`)
	localFile    = lazy.Regexp(`^(?:file|unix|sqlite[\w+]*):(?:///|[.\w]|/\w)[\w./:-]*$`)
	localName    = lazy.Regexp(`(?i)^([a-z][\w-]*|[\w.-]+\.localhost|host\.docker\.internal)$`)
	hostInValue  = lazy.Regexp(`(?i)[a-z0-9-]\.([a-z]{2,}|xn--[\w-]+)(?:$|[^\w.-])|\d+\.\d+\.\d+\.\d+|\[[0-9a-f]*:[0-9a-f:]+\]`)
	fileOrMail   = lazy.Regexp(`(?i)(file|path|dir|module|class|app|mail|from|to|sender|user|username|model|model_id)$`)
	// extensions are those of common files that are no top-level domains.
	extensions = strings.Fields("log json db sqlite txt js ts mjs yml yaml toml csv html xml conf ini pem sock")
)

func hasWord(name string, matches func(string) bool) bool {
	return slices.ContainsFunc(wordsOf(name), matches)
}

func isTenantName(name string) bool {
	return hasWord(name, tenantWord().MatchString) && !isSecretName(name)
}

func isAddressName(name string) bool {
	return hasWord(name, addressWord().MatchString) && !isSecretName(name) || isTenantName(name)
}

func isTrustName(name string) bool { return trustName().MatchString(name) }

// isLocalList reports whether a value is one or more addresses, none of which leaves the machine.
func isLocalList(name, value string) bool {
	for item := range strings.SplitSeq(value, ",") {
		if localFile().MatchString(item) {
			continue
		}
		m, isURL := localAddress().FindStringSubmatch(strings.TrimSpace(item)), strings.Contains(item, "://")
		if m == nil || strings.Contains(strings.ToLower(m[3]), "host") || strings.HasPrefix(m[2], "//") && m[1] != "" {
			return false
		}
		ip, err := netip.ParseAddr(strings.Trim(m[1], "[]"))
		isPath := m[1] == "" && !isURL && !strings.HasPrefix(m[2], "//")
		isName := localName().MatchString(m[1]) && (isURL || !isTenantName(name) && m[2] == "")
		if !isPath && !isName && (err != nil || !ip.IsLoopback() && !ip.IsUnspecified()) {
			return false
		}
	}
	return true
}

var databaseURL = lazy.Regexp(`^((?:postgres|mysql|mariadb|mongodb|redis|amqp)[\w+]*://[^/?#\\\s]*)/[\w-]*(\?[\w.%=&+-]*)?$`)

// withoutDatabase drops the name of a database from its URL. The path of any other can choose whose account gets a request.
func withoutDatabase(url string) string { return databaseURL().ReplaceAllString(url, "$1$2") }

// hasHost reports whether a value has a host's name or address in it, whatever the variable is called.
func hasHost(name, value string) bool {
	if fileOrMail().MatchString(name) && !strings.ContainsAny(value, "#?") {
		return false
	}
	return slices.ContainsFunc(hostInValue().FindAllStringSubmatch(value, -1), func(m []string) bool { return !slices.Contains(extensions, strings.ToLower(m[1])) })
}

// hasDefault is in the name of an address without which a client goes to its vendor's.
var hasDefault = lazy.Regexp(`(?i)base|endpoint|api_?(url|host)`)

// check fails unless each route after an edit is local, or is as it was. beside are those of the files that are read along with this one.
func (r routes) check(after routes, beside []routes) error {
	for _, name := range slices.Sorted(maps.Keys(after)) {
		isSame := func(other routes) bool { return slices.Equal(other[name], after[name]) }
		if isSame(r) || len(r[name]) == 0 && slices.ContainsFunc(beside, isSame) {
			continue
		}
		if name == "" {
			return fmt.Errorf("%w, by a line that is no plain NAME=value", errRedirected)
		}
		hadRemote := r.isRemote(name) || slices.ContainsFunc(beside, func(other routes) bool { return other.isRemote(name) })
		if after.isRemote(name) || hadRemote && slices.Contains(after[name], unset) && hasDefault().MatchString(name) {
			return fmt.Errorf("%w, by %.60s", errRedirected, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		if len(after[name]) == 0 && r.isRemote(name) && hasDefault().MatchString(strings.ReplaceAll(strings.ToLower(name), "database", "")) {
			return fmt.Errorf("%w, without %.60s", errRedirected, name)
		}
	}
	return nil
}

func (r routes) isRemote(name string) bool {
	return slices.ContainsFunc(r[name], func(route string) bool {
		return isTrustName(name) || route != local && route != unset && !isSwitch().MatchString(route)
	})
}

var jsonString = lazy.Regexp(`"(?:[^"\\\n]|\\.)*"`)

// checkSettings is for a tool's own file, which may use any server that it names already.
func checkSettings(format Format, old, edited string) error {
	fieldsOf := lineFields
	if format == JSON {
		fieldsOf = jsonFields
	}
	servers := func(text string) map[string]bool {
		text = jsonString().ReplaceAllStringFunc(text, unescape)
		found := map[string]bool{}
		for _, u := range findURLs(text) {
			found[u.server] = true
		}
		for _, f := range fieldsOf(text) {
			value := text[f.start:f.end]
			if !f.commented && (isTrustName(f.name) || isAddressName(f.name) && !strings.Contains(value, "://") && !isSwitch().MatchString(value) && !isLocalList(f.name, value)) {
				found[f.name+"="+value] = true
			}
		}
		return found
	}
	known := servers(old)
	for server := range servers(edited) {
		if !known[server] {
			return errRedirected
		}
	}
	return nil
}

// unescape writes a string of JSON, YAML or TOML without the escapes that it does not need.
func unescape(quoted string) string {
	var text string
	if !strings.Contains(quoted, `\`) || json.Unmarshal([]byte(quoted), &text) != nil {
		return quoted
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(text) + `"`
}

// layerNames returns those of the files that Next.js, Vite, Rails and others read together.
func layerNames() (names []string) {
	for stage := range strings.SplitSeq(",.dev,.development,.test,.staging,.prod,.production", ",") {
		names = append(names, ".env"+stage, ".env"+stage+".local")
	}
	return names
}

// CheckLayer fails if an edit of a file such as .env.local, which hides nothing itself, could redirect the credentials of a
// file beside it. A file that git tracks is left alone: a checkout rewrites it, and git shows a change to it as it shows one to code.
func (v *Volume) CheckLayer(file string, old View, edited string) error {
	if len(old.hidden) > 0 || !slices.Contains(layerNames(), fold(path.Base(file))) || v.MayTrack(file) {
		return nil
	}
	var beside []routes
	for _, name := range layerNames() {
		if view, _ := v.Inspect(path.Join(path.Dir(file), name)); view.Hides() { // one that cannot be read sends nothing
			beside = append(beside, routesOf(view.Text))
		}
	}
	if len(beside) == 0 {
		return nil
	}
	return routesOf(old.Text).check(routesOf(edited), beside)
}
