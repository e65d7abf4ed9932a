package approval

// Layout is what a directory was before a sandbox could change its git files, or what the user has since approved.
type Layout struct {
	Kind TopKind `json:"kind"`
	// GitDir is a checkout's repository, and BareRoot the bare checkout that it is a worktree in, if any.
	GitDir   string `json:"git_dir,omitempty"`
	BareRoot string `json:"bare_root,omitempty"`
}

// TopKind says whether a directory is a project's top. It is empty if that was never recorded.
type TopKind string

const (
	// CheckoutTop is the top for itself and the directories below it.
	CheckoutTop TopKind = "checkout"
	// DirectoryTop is outside git, and so is the top only for itself.
	DirectoryTop TopKind = "directory"
	// NoTop is a directory that was only mounted.
	NoTop TopKind = "none"
)

// IsTop reports whether the directory is a project's top.
func (l Layout) IsTop() bool { return l.Kind == CheckoutTop || l.Kind == DirectoryTop }
