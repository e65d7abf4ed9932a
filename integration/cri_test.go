//go:build integration

package integration

import (
	"os"
	"path"
	"path/filepath"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agentvm/agentvm/integration/world"
)

const criEndpoint = "unix:///run/containerd/containerd.sock"

// deployedHandler returns deploy/containerd.toml, and puts the build where that looks for it.
func deployedHandler(t *testing.T) string {
	t.Helper()
	handler, err := os.ReadFile("../deploy/containerd.toml")
	must(t, err)
	must(t, os.MkdirAll("/opt/agentvm", 0o755))
	must(t, os.Symlink(w.Output, "/opt/agentvm/current"))
	t.Cleanup(func() { must(t, os.RemoveAll("/opt/agentvm")) })
	return string(handler)
}

// standIn returns what takes the place of a public image, since no registry can be reached.
func standIn(repository, tag string) world.ImageSpec {
	name := path.Base(repository)
	spec := world.ImageSpec{Name: repository, Files: map[string]string{"name": name + ":" + tag}}
	run := func(program string, args ...string) {
		spec.Programs, spec.Config = []string{program}, ocispec.ImageConfig{Cmd: append([]string{filepath.Base(program)}, args...)}
	}
	nginx := filepath.Join(w.Scratch, "nginx")
	_ = os.Symlink(filepath.Join(w.Output, "tools/bin/probe"), nginx) // once is enough
	switch name {
	case "pause":
		run("probe", "pause")
	case "busybox":
		// Debian's busybox lacks two applets, and its shell runs the rest without their files.
		spec.Programs = []string{"pgrep", "ipcs", "dash"}
		spec.Files["bin/sh"] = "#!/usr/local/bin/dash\nexec dash \"$@\"\n"
	case "probe":
		run("probe")
	case "nginx", "httpd":
		run(nginx, "web", ":80", "master process")
	case "hostnet-nginx-amd64":
		run(nginx, "web", ":12003")
	case "nonewprivs":
		run("probe", "euid")
		spec.Setuid = true
	case "test-image-tags":
		spec.Files["name"] = name
	case "test-image-predefined-group":
		spec.Config.User = "1000"
		spec.Files["etc/passwd"] = "root:x:0:0::/root:/bin/sh\ndefault-user:x:1000:1000::/:/bin/sh\n"
		spec.Files["etc/group"] = "root:x:0:\ndefault-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n"
	default:
		spec.Config.User = map[string]string{
			"test-image-user-uid": "1002", "test-image-user-uid-group": "1003:1004",
			"test-image-user-username": "www-data", "test-image-user-username-group": "www-data:1004",
		}[name]
	}
	return spec
}
