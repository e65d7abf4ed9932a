package compile

import (
	"encoding/csv"
	"fmt"
	"maps"
	"slices"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/plan"
)

// maxArgumentBytes is what Linux allows one argument of a command.
const maxArgumentBytes = 128<<10 - 1

// shellEncoded keeps annotations free of characters that a shell would need
// quoted. The runtime decodes them, and `nerdctl run $(agentvm compile)` then
// never matches a rule against the names of files that a guest has made.
func shellEncoded(value string) string {
	var b strings.Builder
	for _, c := range []byte(value) {
		if c < 0x80 && shellescape.Quote(string(c)) == string(c) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}

// writeFlags returns the flags of the tool's run command, quoted for a POSIX shell.
func writeFlags(tool Format, p *plan.Plan) (string, error) {
	a, err := p.Annotations(nil)
	if err != nil {
		return "", err
	}
	flags := []string{"--runtime", Runtime}
	for _, name := range slices.Sorted(maps.Keys(a)) {
		flags = append(flags, "--annotation", name+"="+shellEncoded(a[name]))
	}
	// The shell fills these in, so that no secret is in the output.
	var forShell string
	for _, v := range withMarker(p, a) {
		switch {
		case !v.FromHost && !v.AlsoInHost:
			flags = append(flags, "--env", v.Name+"="+v.Value)
		case tool == Ctr:
			forShell += fmt.Sprintf(` --env %s="$%[1]s"`, v.Name)
		default:
			flags = append(flags, "--env", v.Name)
		}
	}
	for _, m := range p.Mounts {
		mount, err := mountFlag(tool, m)
		if err != nil {
			return "", err
		}
		flags = append(flags, mount...)
	}
	for _, device := range p.Devices {
		flags = append(flags, "--device", device)
	}
	for _, port := range p.Ports {
		flags = append(flags, "--publish", published(port))
	}
	if i := slices.IndexFunc(flags, func(flag string) bool { return len(flag) > maxArgumentBytes }); i >= 0 {
		return "", fmt.Errorf("%s %.40s... takes %d bytes, and Linux allows an argument %d; use the oci or compose format",
			flags[i-1], flags[i], len(flags[i]), maxArgumentBytes)
	}
	return shellescape.QuoteCommand(flags) + forShell + "\n", nil
}

func published(port policy.PublishedPort) string { return "127.0.0.1:" + port.String() }

func mode(m plan.Mount) string {
	if m.Writable {
		return "rw"
	}
	return "ro"
}

func mountFlag(tool Format, m plan.Mount) ([]string, error) {
	if tool == Nerdctl {
		// --mount is no way round: nerdctl turns it into --volume, which has no escape.
		if path := m.Source + " " + m.Destination; strings.Contains(path, ":") {
			return nil, fmt.Errorf("nerdctl cannot mount %q at %q, because of the colon", m.Source, m.Destination)
		}
		return []string{"--volume", m.Source + ":" + m.Destination + ":" + mode(m)}, nil
	}
	// Both read CSV, which would lose the first and make Docker refuse the second.
	for _, path := range []string{m.Source, m.Destination} {
		if strings.Contains(path, "\r\n") || tool == Docker && path != strings.TrimSpace(path) {
			return nil, fmt.Errorf("%s cannot mount %q, because of its white space", tool, path)
		}
	}
	fields := []string{"type=bind", "src=" + m.Source, "dst=" + m.Destination}
	if tool == Ctr {
		fields = append(fields, "options=rbind:"+mode(m))
	} else if !m.Writable {
		fields = append(fields, "readonly")
	}
	var record strings.Builder
	err := csv.NewWriter(&record).WriteAll([][]string{fields})
	return []string{"--mount", strings.TrimSuffix(record.String(), "\n")}, err
}
