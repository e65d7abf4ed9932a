package node

import (
	"time"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

// Undo says where the undo journals are, and how much of them is kept.
type Undo struct {
	Dir       string
	MaxAge    policy.Duration
	TotalSize policy.Size
}

func (u *Undo) keys() []configfile.Key {
	return []configfile.Key{
		into("undo.dir", &u.Dir, parsePath),
		into("undo.max_age", &u.MaxAge, policy.ParseDuration),
		into("undo.total_size", &u.TotalSize, policy.ParseSpace),
	}
}

// Store returns the journals' store.
func (u Undo) Store() journal.Store { return journal.Store(u.Dir) }

// Prune removes what is past the age or the size.
func (u Undo) Prune(now time.Time) error {
	return u.Store().Prune(journal.Retention{MaxAge: time.Duration(u.MaxAge), TotalSize: int64(u.TotalSize)}, now)
}
