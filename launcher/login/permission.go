package login

// Permission says whether a session may sign in, and for which projects that counts.
//
// Whatever runs in a sandbox could sign in to a stranger's account, and then upload to it. So a sandbox
// may sign in only when its user has asked for that, or is at its terminal while it has no credential at all.
type Permission int

// The permissions, the narrowest first.
const (
	// Never is for a session that has a credential, or no terminal.
	Never Permission = iota
	// FirstForProject is for a shell or another command on a terminal.
	FirstForProject
	// FirstForAll is for the agent itself on a terminal. Without a credential it has no model that could be talked into anything.
	FirstForAll
	// Asked is for the agent's own command to sign in.
	Asked
)

func (p Permission) isForAll() bool { return p >= FirstForAll }
