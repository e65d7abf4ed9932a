package bundle

import (
	"encoding/json"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/atomicfile"
)

const outcomeFile = "agentvm-outcome.json"

// StatusKilled is the exit status of a process that was lost with its VM.
const StatusKilled = 128 + uint32(unix.SIGKILL)

// Outcome is what containerd is told of a task whose shim has died.
type Outcome struct {
	Pid        int
	ExitStatus uint32
	// ExitedAt is zero while the task runs.
	ExitedAt time.Time
}

// SaveOutcome records the task's pid, or its end.
func (b *Bundle) SaveOutcome(o Outcome) error {
	data, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return atomicfile.Write(b.Path(outcomeFile), data, 0o600)
}

// Outcome returns the recorded end of the task. Without one, it was killed just now.
func (b *Bundle) Outcome() Outcome {
	var o Outcome
	data, _ := os.ReadFile(b.Path(outcomeFile))
	if json.Unmarshal(data, &o) != nil || o.ExitedAt.IsZero() {
		o.ExitStatus, o.ExitedAt = StatusKilled, time.Now()
	}
	return o
}
