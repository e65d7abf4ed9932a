// Package sshconfig tells OpenSSH of a user's sandboxes.
package sshconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/agentvm/agentvm/internal/atomicfile"
)

// Suffix ends the host name of each sandbox.
const Suffix = ".agentvm"

// Host is a sandbox.
type Host struct {
	// Names lack the suffix.
	Names []string
	// Proxy is the command whose streams lead to it.
	Proxy []string
}

// options keep the user's settings for all hosts from giving a sandbox anything. Its
// key says nothing, since the command that leads to it is what tells it from others.
const options = `  User root
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  LogLevel ERROR
  PubkeyAuthentication no
  ForwardAgent no
  ForwardX11 no
  GSSAPIDelegateCredentials no
  ControlPath none
`

// Text returns the config. It names each host, so that editors list them, and no name that a user types reaches a shell.
func Text(hosts []Host) (string, error) {
	text := "# agentvm writes this file again as sandboxes come and go.\n"
	for _, h := range hosts {
		proxy := shellescape.QuoteCommand(h.Proxy)
		if strings.ContainsAny(proxy, "\r\n") {
			return "", fmt.Errorf("ssh cannot be given the command %q", proxy)
		}
		text += fmt.Sprintf("\nHost %s\n  ProxyCommand %s\n%s", strings.Join(h.Names, Suffix+" ")+Suffix, strings.ReplaceAll(proxy, "%", "%%"), options)
	}
	return text, nil
}

// Write replaces the file at path.
func Write(path string, hosts []Host) error {
	text, err := Text(hosts)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(text), 0o600)
}

// SetIncluded makes a user's config begin with the file at path, or no longer name it. All else in it stays as it is.
func SetIncluded(config, path string, included bool) error {
	if strings.ContainsAny(path, "\"\r\n*?[%$\\") {
		return fmt.Errorf("ssh cannot include %q", path)
	}
	if target, err := filepath.EvalSymlinks(config); err == nil {
		config = target
	}
	old, err := os.ReadFile(config)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	line := `Include "` + path + `"`
	var text []byte
	if included {
		text = []byte(line + "\n")
	}
	for other := range bytes.Lines(old) {
		if string(bytes.TrimSpace(other)) != line {
			text = append(text, other...)
		}
	}
	if bytes.Equal(text, old) {
		return nil
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(config); err == nil {
		mode = info.Mode().Perm()
	}
	if err := os.MkdirAll(filepath.Dir(config), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(config, text, mode)
}
