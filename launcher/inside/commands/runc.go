package commands

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/trust"
	"github.com/agentvm/agentvm/launcher/inside"
)

// The sandbox's Docker finds this program on its PATH as runc. That is the one place where containers,
// execs and the steps of both builders pass, and nothing that is added there becomes part of an image.
const (
	runcName   = "runc"
	wrapperDir = trust.Dir + "/bin"
	// The commands with which the wrapper calls this program.
	trustHook, serveStore = "trust-hook", "serve-store"
)

// dockerEnv returns dockerd's variables, with the wrapper first on the PATH if the sandbox has an authority.
func dockerEnv() ([]string, error) {
	if _, err := trust.Installed(); errors.Is(err, fs.ErrNotExist) {
		return os.Environ(), nil
	}
	if err := os.MkdirAll(wrapperDir, 0o755); err != nil {
		return nil, err
	}
	if err := os.Symlink(inside.Program, filepath.Join(wrapperDir, runcName)); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	// Besides the bundle, Go reads every file of the store's directory during its first handshake, which can then time out.
	// The bundle has the same roots, so dockerd gets a directory that does not exist, unless the user has named one.
	return slices.Concat([]string{"SSL_CERT_DIR=" + trust.Dir + "/none"}, os.Environ(), []string{"PATH=" + wrapperDir + ":" + os.Getenv("PATH")}), nil
}

// wrapRunc becomes the real runc, after it has made a new container or exec trust the authority.
func wrapRunc(args []string) error {
	if err := os.Setenv("PATH", strings.ReplaceAll(os.Getenv("PATH"), wrapperDir+":", "")); err != nil {
		return err
	}
	runc, err := exec.LookPath(runcName)
	if err != nil {
		return err
	}
	// Only create, run and restore take a bundle, and only exec a process.
	if bundle := option(args, "--bundle"); bundle != "" {
		err = addTrustHook(bundle)
	} else if process := option(args, "--process"); process != "" {
		err = trustInExec(runc, args, process)
	}
	if err != nil {
		return fmt.Errorf("agentvm: give the container the sandbox's certificate: %w", err)
	}
	return syscall.Exec(runc, append([]string{runc}, args...), os.Environ())
}

func option(args []string, name string) string {
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return value
		} else if arg == name && i+1 < len(args) {
			return args[i+1]
		}
	}
	return ""
}

// object keeps the fields of a JSON object that this program does not know.
type object map[string]json.RawMessage

// editJSON parses a file into known, and writes back what change sets in the whole.
func editJSON[T any](path string, change func(known *T, whole object) error) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var (
		known T
		whole object
	)
	if err := json.Unmarshal(data, &known); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := json.Unmarshal(data, &whole); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := change(&known, whole); err != nil {
		return err
	}
	return os.WriteFile(path, toJSON(whole), 0o600)
}

func toJSON[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value) // all that is given here has a JSON form
	return data
}

// hookRequest is the argument of [trustHook].
type hookRequest struct {
	Rootfs string
	Needs  trust.Needs
}

func addTrustHook(bundle string) error {
	bundle, err := filepath.Abs(bundle)
	if err != nil {
		return err
	}
	return editJSON(filepath.Join(bundle, "config.json"), func(spec *specs.Spec, whole object) error {
		var process object
		if json.Unmarshal(whole["process"], &process) != nil || spec.Process == nil || spec.Root == nil {
			return errors.New("its spec has no process or no root")
		}
		request := hookRequest{Rootfs: spec.Root.Path, Needs: trust.SetVariables(spec.Process)}
		if !filepath.IsAbs(request.Rootfs) {
			request.Rootfs = filepath.Join(bundle, request.Rootfs)
		}
		if request.Rootfs, err = filepath.EvalSymlinks(request.Rootfs); err != nil {
			return err
		}
		if spec.Hooks == nil {
			spec.Hooks = &specs.Hooks{}
		}
		spec.Hooks.CreateRuntime = append(spec.Hooks.CreateRuntime, specs.Hook{Path: inside.Program, Args: []string{inside.Program, trustHook, string(toJSON(request))}})
		process["env"] = toJSON(spec.Process.Env)
		whole["process"], whole["hooks"] = toJSON(process), toJSON(spec.Hooks)
		return nil
	})
}

func trustInExec(runc string, args []string, processFile string) error {
	global := args[:max(slices.Index(args, "exec"), 0)]
	output, err := exec.Command(runc, slices.Concat(global, []string{"state", args[len(args)-1]})...).Output() //nolint:noctx // it reads one file
	var state specs.State
	if err != nil || json.Unmarshal(output, &state) != nil || state.Pid == 0 {
		return nil //nolint:nilerr // the real exec says what is wrong with the container
	}
	return editJSON(processFile, func(process *specs.Process, whole object) error {
		container, err := containerAt(state.Pid, "")
		if err != nil {
			return err
		}
		needs := trust.SetVariables(process)
		whole["env"] = toJSON(process.Env)
		return container.Provide(needs)
	})
}

func containerAt(pid int, rootfs string) (*trust.Container, error) {
	authority, err := trust.Installed()
	return &trust.Container{Authority: authority, Root: fmt.Sprintf("/proc/%d/root%s", pid, rootfs)}, err
}

// runTrustHook runs when the container has its mounts, and has not yet changed its root.
func runTrustHook(request hookRequest) error {
	var state specs.State
	if err := json.NewDecoder(os.Stdin).Decode(&state); err != nil {
		return err
	}
	container, err := containerAt(state.Pid, request.Rootfs)
	if err != nil {
		return err
	}
	const device = trust.Dir + "/fuse"
	if err := unix.Mknod(device, unix.S_IFCHR|0o600, int(unix.Mkdev(10, 229))); err != nil && !errors.Is(err, fs.ErrExist) {
		return &os.PathError{Op: "mknod", Path: device, Err: err}
	}
	mount, err := container.Cover(state.Pid, device)
	if err != nil {
		return err
	}
	if mount != nil {
		server := exec.Command(inside.Program, serveStore) //nolint:noctx // it ends with the container
		server.ExtraFiles, server.SysProcAttr, server.Dir = []*os.File{mount.Device, mount.Below}, &syscall.SysProcAttr{Setsid: true}, "/"
		if err := server.Start(); err != nil {
			return err
		}
		// If the server dies, what waits for it must fail.
		mount.Device.Close()
	}
	return container.Provide(request.Needs)
}

func runStoreServer([]string) error {
	authority, err := trust.Installed()
	if err != nil {
		return err
	}
	return authority.Serve(&trust.Mount{Device: os.NewFile(3, "device"), Below: os.NewFile(4, "store")})
}

// trustInHome is for a Chromium that is installed at any time, which reads its roots from the home.
func trustInHome() {
	if _, err := os.Stat(trust.Dir); err == nil && os.Getenv("HOME") == inside.Home {
		_ = trust.ConfigureNSS(inside.Home, os.Getuid(), os.Getgid()) // what the sandbox has put in the way must not stop it
	}
}
