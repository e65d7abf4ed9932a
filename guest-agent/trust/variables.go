package trust

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	openSSLVariable = "SSL_CERT_FILE"
	// Codex looks at its variable only if that is set.
	codexVariable = "CODEX_CA_CERTIFICATE"
	// Every JVM reads javaVariable, wherever and whenever it was installed.
	javaVariable = "JAVA_TOOL_OPTIONS"
)

var (
	// rootVariables each name the file that replaces some programs' roots.
	rootVariables = []string{
		openSSLVariable, "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
		"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HEX_CACERTS_PATH", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE",
	}
	// extraVariables add to the roots of Node and Bun, and of Deno.
	extraVariables = []string{"NODE_EXTRA_CA_CERTS", "DENO_CERT"}
)

// Needs is what a process needs in its container, once its variables have been set.
type Needs struct {
	Files []File
	// Home is empty if the process takes it from the passwd file.
	Home     string
	UID, GID uint32
}

// SetVariables points a process's variables at files that [Container.Provide] makes.
func SetVariables(process *specs.Process) Needs {
	env := map[string]string{}
	for _, entry := range process.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	own := func(name string) string {
		if value := env[name]; value == "" || path.IsAbs(value) {
			return value
		}
		return path.Join(process.Cwd, env[name])
	}
	needs, values := Needs{Files: []File{{Kind: withRoots}}, Home: env["HOME"], UID: process.User.UID, GID: process.User.GID}, map[string]string{}
	need := func(f File) string {
		if !slices.Contains(needs.Files, f) {
			needs.Files = append(needs.Files, f)
		}
		return f.path()
	}
	for _, name := range extraVariables {
		values[name] = need(File{withoutRoots, own(name)})
	}
	for _, name := range append(slices.Clip(rootVariables), codexVariable) {
		if name != codexVariable || env[name] != "" {
			values[name] = need(File{withRoots, cmp.Or(own(name), own(openSSLVariable))})
		}
	}
	java := File{Kind: forJava}
	if home := own("JAVA_HOME"); home != "" {
		java.Own = path.Join(home, "lib/security/cacerts")
	}
	// Of two options the later counts, so a trust store that the user has chosen stays.
	values[javaVariable] = strings.TrimSpace("-Djavax.net.ssl.trustStore=" + need(java) + " " + env[javaVariable])

	process.Env = slices.DeleteFunc(process.Env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return values[name] != ""
	})
	for _, name := range slices.Sorted(maps.Keys(values)) {
		process.Env = append(process.Env, name+"="+values[name])
	}
	return needs
}
