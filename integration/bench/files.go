package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/integration/world"
)

const (
	trackedFiles, packedFiles = 20_000, 1_000
	fileRounds                = 5
	secondHalf                = "/project/second"
)

// filePolicy is on top of the write-back protection that every volume has.
var filePolicy = []string{
	"--annotation", "io.agentvm.profile=ai-agent", "--annotation", "io.agentvm.fs.deny=**/.env,**/*.pem,/v/secrets",
	"--annotation", "io.agentvm.fs.protect=/v/project/LICENSE", "--annotation", "io.agentvm.fs.quota=16G",
}

// fillTree makes files of about 2 KiB, 20 to a directory, three levels down.
func fillTree(top string, count int) (err error) {
	for i := 0; i < count && err == nil; i++ {
		dir := filepath.Join(top, fmt.Sprintf("src%d/package%d", i/400, i/20))
		if err = os.MkdirAll(dir, 0o755); err == nil {
			err = os.WriteFile(fmt.Sprintf("%s/file%d.go", dir, i), []byte(strings.Repeat(fmt.Sprintf("line %5d\n", i), 200)), 0o644)
		}
	}
	return err
}

// makeVolume holds a repository, an archive, and a large file for each round.
func makeVolume(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp("", "volume")
	if err != nil {
		return "", err
	}
	if err := fillTree(dir+"/project/first", trackedFiles/2); err != nil {
		return "", err
	}
	if err := fillTree(dir+secondHalf, trackedFiles/2); err != nil {
		return "", err
	}
	if err := fillTree(dir+"/unpacked", packedFiles); err != nil {
		return "", err
	}
	return dir, command(ctx, "sh", "-ec", `cd "$0"; tar -cf archive.tar unpacked; rm -r unpacked; head -c 256M /dev/zero > large
		cd project; git init -q; git add -A; git -c gc.auto=0 -c user.name=bench -c user.email=bench@example.test commit -qm all`, dir)()
}

func findVirtiofsd() (string, error) {
	candidates := []string{"/usr/lib/qemu/virtiofsd", "/usr/libexec/virtiofsd"}
	if i := slices.IndexFunc(candidates, func(path string) bool { _, err := os.Stat(path); return err == nil }); i >= 0 {
		return candidates[i], nil
	}
	return "", fmt.Errorf("the baseline is missing: no virtiofsd among %q", candidates)
}

// serveWithVirtiofsd starts QEMU's own file server with its default settings, and returns QEMU's arguments for it.
func serveWithVirtiofsd(ctx context.Context, tag, dir string) (*exec.Cmd, []string, error) {
	program, err := findVirtiofsd()
	if err != nil {
		return nil, nil, err
	}
	socket := "/run/virtiofsd-" + tag
	// It would raise its limit on descriptors past the hard one, which not every host allows.
	server := exec.CommandContext(ctx, "sh", "-c", `ulimit -n "$(ulimit -Hn)"; exec "$@"`, "sh", program, "--socket-path="+socket, "--rlimit-nofile=0", "-o", "source="+dir)
	if err := server.Start(); err != nil {
		return nil, nil, err
	}
	args := []string{"-chardev", fmt.Sprintf("socket,id=%s,path=%s", tag, socket), "-device", fmt.Sprintf("vhost-user-fs-pci,chardev=%s,tag=%[1]s,queue-size=1024", tag)}
	return server, args, world.Eventually(ctx, time.Minute, func() error { _, err := os.Stat(socket); return err })
}

func printFiles(ctx context.Context, w *world.World, out io.Writer) error {
	theirs, theirsErr := makeVolume(ctx)
	ours, oursErr := makeVolume(ctx)
	if err := errors.Join(theirsErr, oursErr); err != nil {
		return err
	}
	root, err := unpackTools(ctx)
	if err != nil {
		return err
	}
	// It holds a descriptor for each file that the guest knows, and a host may allow no more than 20,000.
	var devices []string
	for tag, dir := range map[string]string{"root": root, "volume": theirs, "half": theirs + secondHalf} {
		server, args, err := serveWithVirtiofsd(ctx, tag, dir)
		if err != nil {
			return err
		}
		defer kill(server)
		devices = append(devices, args...)
	}
	baseline, err := bareShell(ctx, w, "virtiofsd", devices)
	if err != nil {
		return err
	}
	defer baseline.close()
	// Like a container, it has its programs from the server too.
	if _, err := fmt.Fprintf(baseline.in, "mount -t virtiofs root /mnt; cd /mnt; mkdir v dev; mount -t devtmpfs dev dev; "+
		"mount -t virtiofs volume v; mount -t virtiofs half v%s; echo; exec chroot . sh\n", secondHalf); err != nil {
		return err
	}
	if line, err := baseline.out.ReadString('\n'); line != "\n" {
		return errors.Join(err, fmt.Errorf("mount the baseline's files: %s", line))
	}
	sandbox, err := sandboxShell(ctx, append([]string{"-v", ours + ":/v"}, filePolicy...)...)
	if err != nil {
		return err
	}
	defer sandbox.close()
	const unpack = "tar -C /v -xf /v/archive.tar"
	fmt.Fprintf(out, "on a volume, of %d\tvirtiofsd\tagentvm\tratio\n", fileRounds)
	// After a second, neither server lets the guest believe what it has cached of names.
	for _, job := range []struct{ name, prepare, script, want string }{
		{"git status, 20,000 files", "sleep 1", "git -C /v/project status --porcelain", ""},
		{"unpack 1,000 files", "rm -rf /v/unpacked", unpack, ""},
		{"delete them", "test -d /v/unpacked || " + unpack + "; sleep 1", "rm -r /v/unpacked", ""},
		{"write 256 MiB", "rm -f /v/written", "dd if=/dev/zero of=/v/written bs=1M count=256 status=none", ""},
		{"read 256 MiB", "touch /v/large; sleep 1", "dd if=/v/large of=/dev/null bs=1M status=none", ""},
	} {
		times, err := raceScript(fileRounds, []*shell{baseline, sandbox}, job.prepare, job.script, job.want)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%.2f\n", job.name, times[0].show(2, "s"), times[1].show(2, "s"), times[1].median()/times[0].median())
	}
	return nil
}
