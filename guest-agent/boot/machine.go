package boot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// SetCPUs puts the first n CPUs online, and the rest offline.
func SetCPUs(n int) error {
	for cpu := 1; ; cpu++ {
		state := "0"
		if cpu < n {
			state = "1"
		}
		err := os.WriteFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/online", cpu), []byte(state), 0)
		if errors.Is(err, fs.ErrNotExist) && cpu >= n {
			runtime.GOMAXPROCS(n)
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// StepClock moves the clock, and returns the time that it then shows.
func StepClock(by time.Duration) (time.Time, error) {
	if by != 0 {
		step := unix.Timex{Modes: unix.ADJ_SETOFFSET, Time: unix.NsecToTimeval(by.Nanoseconds())}
		if _, err := unix.Adjtimex(&step); err != nil {
			return time.Time{}, os.NewSyscallError("adjtimex", err)
		}
	}
	return time.Now(), nil
}
