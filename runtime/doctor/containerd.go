package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/mod/semver"

	"github.com/agentvm/agentvm/launcher/daemon"
)

// minContainerd is the oldest release that can start the shim.
const minContainerd = "v1.7"

// checkDaemon checks the containerd at address, or else the one that the commands would use or start.
func (r *Report) checkDaemon(ctx context.Context, address string) {
	found := daemon.Daemon{Address: strings.TrimPrefix(address, "unix://")}
	var err error
	if address == "" {
		found, err = daemon.Find(ctx)
	}
	none := errors.Is(err, daemon.ErrNone)
	details := "none is running that this user may use, so `agentvm run` starts a private one"
	if err == nil {
		details, err = checkContainerd(ctx, found.Address)
	} else if none {
		err = nil
	}
	r.note("containerd", Missing, details, err)
	if none || found.Private {
		for _, need := range daemon.Needs() {
			r.note("private: "+need.Name, Missing, need.Found, need.Err)
		}
	}
}

func checkContainerd(ctx context.Context, address string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	version, err := daemon.Version(ctx, address)
	if err != nil {
		return "", fmt.Errorf("no answer at %s; start containerd %s or newer, run as root, or give --address", address, minContainerd)
	}
	// Debian writes 1.7.24~ds1.
	release, _, _ := strings.Cut(strings.TrimPrefix(version, "v"), "~")
	if semver.Compare(semver.MajorMinor("v"+release), minContainerd) < 0 {
		return "", fmt.Errorf("containerd %s is too old; install %s or newer", version, minContainerd)
	}
	return version + " at " + address, nil
}
