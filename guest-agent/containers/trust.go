package containers

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
)

const (
	// trustDir is on a container's own tmpfs, so nothing is added to its image.
	trustDir       = "/dev/.agentvm"
	maxBundleBytes = 4 << 20

	openSSLVariable = "SSL_CERT_FILE"
	// nodeVariable adds to Node's own roots, and Codex looks at codexVariable only if it is set.
	nodeVariable, codexVariable = "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"
)

// rootVariables each name the file that replaces some programs' roots.
var rootVariables = []string{
	openSSLVariable, "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
}

// SetTrust has every later process trust the sandbox's authority, besides what it would anyway.
func (s *Service) SetTrust(_ context.Context, t api.Trust) (api.None, error) {
	s.trust.Store(&t)
	return api.None{}, nil
}

// certificates is a file to make: the authority's, after those in a file of the container's.
type certificates struct {
	own string
	// withRoots takes the system's roots if own cannot be read.
	withRoots bool
}

func (c certificates) path() string {
	return fmt.Sprintf("%s/%.4x.pem", trustDir, sha256.Sum256(fmt.Append(nil, c.withRoots, c.own)))
}

// extendTrust points a process's variables at files, which the returned function
// writes into the container of a pid.
func (s *Service) extendTrust(process *specs.Process) (write func(pid int) error) {
	trust := s.trust.Load()
	if trust == nil {
		return func(int) error { return nil }
	}
	set := map[string]string{}
	for _, entry := range process.Env {
		if name, value, _ := strings.Cut(entry, "="); path.IsAbs(value) {
			set[name] = value
		} else if value != "" {
			set[name] = path.Join(process.Cwd, value)
		}
	}
	files := map[string]certificates{nodeVariable: {own: set[nodeVariable]}}
	for _, name := range append(slices.Clip(rootVariables), codexVariable) {
		if name != codexVariable || set[name] != "" {
			files[name] = certificates{cmp.Or(set[name], set[openSSLVariable]), true}
		}
	}
	process.Env = slices.DeleteFunc(process.Env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		_, ours := files[name]
		return ours
	})
	for _, name := range slices.Sorted(maps.Keys(files)) {
		process.Env = append(process.Env, name+"="+files[name].path())
	}
	return func(pid int) error {
		for _, file := range files {
			if err := file.write(fmt.Sprintf("/proc/%d/root", pid), trust); err != nil {
				return fmt.Errorf("put the sandbox's certificate in %s: %w", trustDir, err)
			}
		}
		return nil
	}
}

// write leaves a file that is there, which other processes may be reading.
func (c certificates) write(rootDir string, trust *api.Trust) error {
	root, err := os.OpenRoot(rootDir)
	if err != nil {
		return err
	}
	defer root.Close()
	name := c.path()[1:]
	if _, err := root.Lstat(name); err == nil {
		return nil
	}
	sources, text := []string{c.own}, []byte(nil)
	if c.withRoots {
		sources, text = append(sources, api.SystemRoots...), trust.Roots
	}
	for _, source := range sources {
		if own := readInRoot(rootDir, source); len(own) > 0 {
			text = own
			break
		}
	}
	draft := name + rand.Text()
	if err := root.MkdirAll(trustDir[1:], 0o755); err != nil {
		return err
	}
	if err := root.WriteFile(draft, slices.Concat(text, []byte("\n"), trust.Authority), 0o644); err != nil {
		return err
	}
	return root.Rename(draft, name)
}

// readInRoot returns nothing for what is no readable file.
func readInRoot(root, path string) []byte {
	file, err := openInRoot(root, path)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	text, _ := io.ReadAll(io.LimitReader(file, maxBundleBytes))
	return text
}
