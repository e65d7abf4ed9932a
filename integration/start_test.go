//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/node"
)

func TestPolicyMistakeStopsTheStart(t *testing.T) {
	begin(t)
	for flag, phrases := range map[string][]string{
		annotation("egress.alow", "api.test"):     {`unknown annotation "io.agentvm.egress.alow"`, `did you mean "io.agentvm.egress.allow"`},
		annotation("egress.allow", "a.test:http"): {"io.agentvm.egress.allow", "a.test:http"},
		annotation("profile", "nonesuch"):         {`unknown profile "nonesuch"`},
		annotation("profile", "../../etc/x"):      {"io.agentvm.profile", "not a profile name"},
		annotation("live.allow", "api.test"):      {"unknown annotation"},
		annotation("trust", "root"):               {"io.agentvm.trust", "not owner, collaborator or untrusted"},
		"--env=AGENTVM_ANNOTATIONS=egress.deny":   {"io.agentvm.egress.deny", "pod_annotations"},
	} {
		run(t, flag, busybox, "true").fails(phrases...)
	}
}

func TestWhatCannotWorkIsRefusedByName(t *testing.T) {
	begin(t)
	dir := t.TempDir()
	must(t, unix.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	for flag, phrase := range map[string]string{
		"--pid=host":                                     "host's pid namespace",
		"--ipc=host":                                     "host's ipc namespace",
		"--device=/dev/kmsg":                             "/dev/kmsg",
		"--volume=" + dir + "/fifo:/fifo":                "/fifo",
		"--volume=/run:/host/run:rshared":                "rshared",
		"--volume=/run/containerd/containerd.sock:/sock": "socket",
	} {
		run(t, flag, busybox, "true").fails(phrase)
	}
}

func TestKVMIsTheDefault(t *testing.T) {
	begin(t)
	must(t, os.RemoveAll(node.DefaultPath))
	if _, err := os.Stat(node.KVMDevice); err == nil {
		must(t, unix.Mount(os.DevNull, node.KVMDevice, "", unix.MS_BIND, ""))
		t.Cleanup(func() { must(t, unix.Unmount(node.KVMDevice, 0)) })
	}
	run(t, busybox, "true").fails("KVM is not usable", `accelerator = "tcg"`, "no security boundary", node.DefaultPath)
	run(t, annotation("accelerator", "tcg"), busybox, "true").fails("unknown annotation")
}

func TestNodeMistakeStopsTheStart(t *testing.T) {
	begin(t)
	junk := filepath.Join(tree(t, map[string]string{"junk": strings.Repeat("junk", 4096)}), "junk")
	for config, phrases := range map[string][]string{
		`acelerator = "tcg"`:                                           {node.DefaultPath + ":2", `did you mean "accelerator"`},
		`default_profile = "nonesuch"`:                                 {`unknown profile "nonesuch"`},
		"trust.owner.ceiling = 'nonesuch'":                             {"ceiling of the owner tier", `unknown profile "nonesuch"`},
		`vm.qemu = "/no/qemu"`:                                         {"QEMU is missing", "/no/qemu"},
		`vm.kernel = "/no/kernel"`:                                     {"guest kernel is missing", "/no/kernel"},
		`vm.image = "/no/image"`:                                       {"guest image is missing", "/no/image"},
		`vm.qemu = "/usr/bin/false"`:                                   {"QEMU did not start", "exit status 1"},
		`vm.kernel = "` + junk + `"`:                                   {"QEMU ended", "kernel"},
		`vm.image = "` + junk + `"`:                                    {"the guest did not come up", "console ends with", "Kernel panic"},
		"vm.boot_timeout = '5s'\nvm.image = '" + hangingImage(t) + "'": {"no answer within 5s", "boot_timeout", `stuck \\x1b[31m`},
	} {
		must(t, w.SetNodeConfig(config))
		run(t, busybox, "true").fails(phrases...)
	}
}

// hangingImage is a guest image whose init prints an escape sequence and never answers.
func hangingImage(t *testing.T) string {
	t.Helper()
	return packInitramfs(t, tree(t, map[string]string{"root/init": "#!/bin/busybox sh\nprintf 'stuck \\033[31m\\n'; /bin/busybox sleep 600\n"}), "")
}

// packInitramfs adds busybox to dir/root, runs a script there, and returns the archive.
func packInitramfs(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	execute(t, nil, "bash", append([]string{"-ec", `cd "$0/root"; chmod +x init; install -D "$(command -v busybox)" bin/busybox
		for library in $(ldd bin/busybox | grep -o '/[^ ]*'); do install -D $library .$library; done
		` + script + `
		find . | cpio --quiet -o -H newc > ../image; chmod a+r ../image`, dir}, args...)...).ok()
	return filepath.Join(dir, "image")
}

func TestNodeProfilesAndHandlerConfig(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{
		"config.toml":        "accelerator = '" + string(w.Accelerator) + "'\ndefault_profile = 'team'\n[vm]\nmemory = '200M'",
		"profiles/team.toml": "[network]\negress_allow = ['other.test']",
	})
	ctr(t, "run", "--rm", "--net-host", "--runtime", agentvm, "--runtime-config-path", filepath.Join(dir, "config.toml"), busybox, "handler",
		"sh", "-c", `wget -qO- http://other.test/; wget -qO- http://api.test/ || awk '/MemTotal/ { print ($2 < 200 * 1024) }' /proc/meminfo`,
	).prints("hello from other.test", "1")
}

func TestDoctor(t *testing.T) {
	begin(t)
	expect := func(r result, lines ...string) {
		t.Helper()
		for _, line := range lines {
			if !regexp.MustCompile(`(?m)^` + line).MatchString(r.stdout) {
				t.Errorf("no line matches %q: %s", line, r)
			}
		}
	}
	accelerator := `ok +accelerator +KVM`
	if w.Accelerator == node.TCG {
		accelerator = `warning +accelerator .*no security boundary`
	}
	expect(execute(t, nil, "agentvm", "doctor").ok(), accelerator, `ok +QEMU +\d+\.\d+`, `ok +guest kernel`, `ok +containerd +2\.`, `ok +CNI`)

	must(t, w.SetNodeConfig("[vm]\nqemu = '/no/qemu'\nkernel = '/no/kernel'"))
	r := execute(t, nil, "agentvm", "doctor", "--address", "/no/socket")
	r.fails("3 of")
	expect(r, `missing +QEMU .*install it`, `missing +guest kernel .*make install`, `missing +containerd .*start containerd`, `ok +guest image`)
}
