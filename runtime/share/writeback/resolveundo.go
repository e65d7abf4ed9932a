package writeback

import (
	"bytes"
	"strconv"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// resolvedVersions returns the versions in an index's record of resolved conflicts, which `git restore --merge` checks out.
// Each record has a path, three octal modes, and an id for each mode that is not 0.
func (x *indexFile) resolvedVersions() (versions []change, ok bool) {
	for data := x.resolved; len(data) > 0; {
		fields := bytes.SplitN(data, []byte{0}, 5)
		if len(fields) < 5 {
			return nil, false
		}
		data = fields[4]
		for _, text := range fields[1:4] {
			mode, err := strconv.ParseUint(string(text), 8, 32)
			if err != nil || mode != 0 && len(data) < x.hashSize {
				return nil, false
			}
			if mode != 0 {
				versions = append(versions, change{source: "the index", path: "/" + string(fields[0]), new: version{canonicalMode(uint32(mode)), gitstore.ID(data[:x.hashSize])}})
				data = data[x.hashSize:]
			}
		}
	}
	return versions, true
}

// hasPlainResolutions reports whether that record names no protected file. It is left out of the index otherwise.
func (r repository) hasPlainResolutions(x *indexFile) bool {
	versions, ok := x.resolvedVersions()
	if len(versions) == 0 {
		return ok
	}
	j := r.newJudge("index", false)
	defer j.close()
	for _, c := range versions {
		if !j.isDone() {
			j.version(c)
		}
	}
	return j.report.IsClean()
}
