package writeback

import "bytes"

// Report says why a change to a repository's state is held. It is stored with the change, for the review.
type Report struct {
	Findings []Finding `json:"findings,omitempty"`
	// Incomplete says why there may be more to find.
	Incomplete string `json:"incomplete,omitempty"`
	Tips       []Tip  `json:"tips,omitempty"`
}

// Tip is a commit that the change gives to a ref, and that no ref of the host's has.
type Tip struct {
	Ref     string `json:"ref"`
	ID      string `json:"id"`
	Subject string `json:"subject"`
}

// Finding is a version of a file that the user's git could install or publish, and that the user has not reviewed.
type Finding struct {
	// Path is the file's on the host.
	Path string `json:"path"`
	// Source is the commit or the index that has the version.
	Source string `json:"source"`
	// Danger is set if the file needs a review for more than its contents, and says why.
	Danger string `json:"danger,omitempty"`
	Old    Blob   `json:"old"`
	New    Blob   `json:"new"`
}

// Blob is a version of a file in git. The zero value is none.
type Blob struct {
	Mode uint32 `json:"mode,omitempty"`
	Data []byte `json:"data,omitempty"`
	// Omitted is set if the contents are missing or too large.
	Omitted bool `json:"omitted,omitempty"`
}

// A report has at most maxTips and maxFindings, and maxReported bytes of their contents.
const maxTips, maxFindings, maxReported = 1000, 100, 1 << 20

// IsClean reports whether there is nothing to review.
func (r Report) IsClean() bool { return len(r.Findings) == 0 && r.Incomplete == "" }

// IsSameVersion reports whether two findings are about the same contents at the same path.
func (f Finding) IsSameVersion(other Finding) bool {
	return f.Path == other.Path && f.Danger == other.Danger && f.New.Mode == other.New.Mode && !f.New.Omitted && !other.New.Omitted && bytes.Equal(f.New.Data, other.New.Data)
}
