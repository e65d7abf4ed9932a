package project

import (
	"os"
	"regexp"
	"strconv"

	"github.com/agentvm/agentvm/policy"
)

var nameForm = regexp.MustCompile(`^[a-z0-9-]+-[0-9a-f]{10}$`)

// IsName reports whether a container's id has the form of [Identity.Name].
func IsName(id string) bool { return nameForm.MatchString(id) }

// Names returns every name that a project's VMs can have, other than those of its worktrees.
// Under sudo that includes the names of the user who ran it.
func Names(project string) (names []string) {
	users := []int{os.Getuid()}
	if uid, err := strconv.Atoi(os.Getenv("SUDO_UID")); err == nil {
		users = append(users, uid)
	}
	for _, uid := range users {
		for _, tier := range []policy.Tier{policy.Owner, policy.Collaborator, policy.Untrusted} {
			for _, environment := range []policy.Environment{policy.InSandbox, policy.InSolitary} {
				names = append(names, Identity{Project: project, Tier: tier, Environment: environment}.nameFor(uid))
			}
		}
	}
	return names
}
