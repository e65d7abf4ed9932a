package share

import (
	"errors"
	"os"
	"runtime/debug"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
	"github.com/agentvm/agentvm/runtime/share/vhostuser"
)

const role jail.Role[request] = "agentvm-share"

// request exports the descriptor that comes with it, and holds changes in any second one.
// Without one it withdraws the name, unless it has Rules, MountPoints or Finish.
type request struct {
	Name    string
	Options exportfs.Options
	Rules   *exportfs.Rules
	Finish  bool
	// MountPoints are paths in the export.
	MountPoints []string
	// Agent says that the descriptor leads to the guest agent instead.
	Agent bool
	// JournalLimit says that the descriptors are an undo journal's segments and marks instead.
	JournalLimit int64
}

// confinement lets the server act for any user in the trees that it is handed.
// It lacks CAP_DAC_READ_SEARCH, with which a file handle could lead out of them.
var confinement = jail.Confinement{
	Capabilities: []uintptr{
		unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID,
		unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_SETFCAP,
	},
	OwnDescriptors: true,
	Syscalls: []string{
		"copy_file_range", "dup3", "fallocate", "fchmodat", "fchownat", "fdatasync", "fstatfs", "fsync", "ftruncate",
		"getdents64", "getxattr", "linkat", "listxattr", "lseek", "mkdirat", "mknodat", "openat", "openat2", "pread64", "preadv",
		"pwritev2", "readlinkat", "removexattr", "renameat2", "setfsgid", "setfsuid", "setxattr", "statx",
		"symlinkat", "syncfs", "unlinkat", "utimensat",
		"fchmod", "newfstatat", "renameat", // for atomicfile
		"flock", "inotify_add_watch", "inotify_init1", "inotify_rm_watch",
	},
}

const (
	vhostFD, auditFD = 3, 4
	// virtio-fs has a queue for requests, and one for FORGET and INTERRUPT.
	queues = 2
	// softMemoryLimit keeps garbage from doubling the memory of a server whose tables are full.
	softMemoryLimit = 512 << 20
)

// Dispatch runs the file server if this process was started as one.
func Dispatch() { role.Dispatch(serve) }

func serve() jail.Handler[request] {
	var limit unix.Rlimit
	limitErr := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	conn, err := fdpass.Conn(os.NewFile(vhostFD, "vhost-user"))
	if err := errors.Join(limitErr, err); err != nil {
		logrus.Fatal(err)
	}
	debug.SetMemoryLimit(softMemoryLimit)
	server := exportfs.NewServer(int(min(limit.Cur, 1<<20)), audit.NewReporter(os.NewFile(auditFD, "audit")))
	handle, agent := withAgent(server)
	go func() {
		// When QEMU hangs up, its end is the one that the shim should report.
		if err := vhostuser.Serve(conn, queues, handle); err != nil && !errors.Is(err, unix.ECONNRESET) {
			logrus.Fatal(err)
		}
	}()
	return func(r request, files []*os.File) error {
		if r.JournalLimit > 0 {
			server.KeepJournal(files[0], files[1], r.JournalLimit)
			return nil
		}
		defer fdpass.Close(files...)
		switch {
		case r.Agent:
			return agent.Attach(files[0])
		case len(files) > 0:
			return server.Export(r.Name, files[0], append(files, nil)[1], r.Options)
		case r.Rules != nil:
			server.SetRules(r.Name, *r.Rules)
		case len(r.MountPoints) > 0:
			server.AddMountPoints(r.Name, r.MountPoints)
		case r.Finish:
			server.Finish()
		default:
			server.Withdraw(r.Name)
		}
		return nil
	}
}
