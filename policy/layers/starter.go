package layers

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

const starter = `# What a sandbox may do in this project. "agentvm check" finds mistakes, "agentvm explain"
# shows the result, and whatever widens it takes effect after "agentvm trust".

# "agentvm profile list" has the others.
%sprofile = %q

[filesystem]
# Paths start at this file.
write = ["."]
# read = ["~/datasets"]

[network]
# Names, wildcards such as ".example.com", addresses, and groups such as "@github" or "@npm".
egress_allow = []
# egress_deny = ["gist.github.com"]

[resources]
# cpus = 4
# memory = "8G"
# timeout = "2h"
`

// Starter is a project's first policy file.
type Starter struct {
	Path string `json:"path"`
	Text string `json:"text"`
}

// NewStarter returns the file for the top of a checkout. profile may be empty.
func NewStarter(c Checkout, profile string) (Starter, error) {
	if HoldsHome(c.Root) {
		return Starter{}, fmt.Errorf("%s is no project's directory; settings for all projects go in your config, which `agentvm config paths` lists", c.Root)
	}
	comment := ""
	if profile == "" {
		comment = "# "
	}
	return Starter{filepath.Join(c.Root, projectFiles.stem+".toml"), fmt.Sprintf(starter, comment, cmp.Or(profile, policy.Floor))}, nil
}

// Write makes the file, and never replaces one.
func (s Starter) Write() error {
	if existing, err := configfile.Find(filepath.Dir(s.Path), projectFiles.stem, configfile.Extensions...); existing != "" || err != nil {
		return cmp.Or(err, fmt.Errorf("%s exists already", existing))
	}
	f, err := atomicfile.Create(s.Path, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.WriteString(s.Text); err != nil {
		return err
	}
	return f.CommitNew()
}
