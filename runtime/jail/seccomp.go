package jail

import (
	"slices"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/sys/unix"
)

// runtimeSyscalls are what Go needs to run, and to talk on descriptors it holds.
var runtimeSyscalls = []string{
	"clock_gettime", "close", "epoll_create1", "epoll_ctl", "epoll_pwait", "eventfd2", "exit", "exit_group",
	"fcntl", "fstat", "futex", "getpeername", "getpid", "getrandom", "getrlimit", "getsockname", "getsockopt", "gettid",
	"madvise", "mmap", "munmap", "nanosleep", "read", "recvmsg", "restart_syscall",
	"rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sched_getaffinity", "sched_yield", "sendmsg",
	"sigaltstack", "tgkill", "write", "writev",
}

// filterSyscalls makes every other system call fail with EPERM.
func (c Confinement) filterSyscalls() error {
	firstArgument := func(name string, op seccomp.Operation, value uint64) seccomp.NameWithConditions {
		return seccomp.NameWithConditions{Name: name, Conditions: []seccomp.Condition{{Operation: op, Value: value}}}
	}
	conditional := []seccomp.NameWithConditions{firstArgument("clone", seccomp.BitsSet, unix.CLONE_THREAD)}
	if c.InternetSockets {
		conditional = append(conditional,
			firstArgument("socket", seccomp.Equal, unix.AF_INET),
			firstArgument("socket", seccomp.Equal, unix.AF_INET6))
	}
	return seccomp.LoadFilter(seccomp.Filter{
		NoNewPrivs: true,
		Flag:       seccomp.FilterFlagTSync,
		Policy: seccomp.Policy{
			DefaultAction: seccomp.ActionErrno,
			Syscalls: []seccomp.SyscallGroup{{
				Action:             seccomp.ActionAllow,
				Names:              slices.Concat(runtimeSyscalls, c.Syscalls),
				NamesWithCondtions: conditional,
			}},
		},
	})
}
