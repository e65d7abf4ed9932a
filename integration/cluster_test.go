//go:build conformance

package integration

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/manager"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
)

const (
	nodeName = "node"
	// serviceAddress is where pods look for the API. The world holds it, as it has no kube-proxy.
	serviceAddress = "10.96.0.1"

	kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": [{"name": "c", "cluster": {"server": "https://` + serviceAddress + `", "certificate-authority": "certs/apiserver.crt"}}],
		"users": [{"name": "u", "user": {"token": "made-up-token"}}],
		"contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}]}`

	kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: ` + criEndpoint + `
runtimeRequestTimeout: 5m
cgroupDriver: cgroupfs
cgroupRoot: /%s
protectKernelDefaults: true
oomScoreAdj: 0
maxOpenFiles: 20000
failSwapOn: false
makeIPTablesUtilChains: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
syncFrequency: 3s
clusterDNS: [` + world.NameServer + `]
clusterDomain: cluster.test
`
)

// kubeletSysctls are machine-wide. kubelet is shown plain files that hold what it wants.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
	"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
}

// daemon runs a program until the test ends.
func daemon(t *testing.T, dir, name string, args ...string) {
	t.Helper()
	log, err := os.Create(filepath.Join(dir, name+".log"))
	must(t, err)
	defer log.Close()
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), name, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	must(t, cmd.Start())
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if t.Failed() {
			t.Logf("%s logged:\n%s", name, execute(t, nil, "sh", "-c", `grep -v ^I "$0" | tail -n 15 | cut -c1-400`, log.Name()).stdout)
		}
	})
}

// startCluster starts a cluster of one node, on the world's containerd.
func startCluster(t *testing.T) {
	t.Helper()
	dir := tree(t, map[string]string{
		"kubeconfig":   kubeconfig,
		"tokens":       "made-up-token,admin,1,system:masters\n",
		"kubelet.yaml": fmt.Sprintf(kubeletConfig, w.Namespace),
	})
	t.Setenv("KUBECONFIG", dir+"/kubeconfig")
	t.Setenv("KUBECACHEDIR", dir+"/cache")
	execute(t, nil, "ip", "address", "replace", serviceAddress+"/32", "dev", "lo").ok()
	prepareNode(t, dir)

	daemon(t, dir, "etcd", "--data-dir", "etcd", "--unsafe-no-fsync")
	daemon(t, dir, "kube-apiserver", "--etcd-servers", "http://127.0.0.1:2379", "--cert-dir", "certs", "--secure-port", "443",
		"--advertise-address", world.NodeAddress, "--service-cluster-ip-range", "10.96.0.0/24", "--allow-privileged",
		"--token-auth-file", "tokens", "--authorization-mode", "RBAC", "--kubelet-preferred-address-types", "InternalIP",
		"--service-account-issuer", "https://cluster.test", "--service-account-key-file", "accounts.key", "--service-account-signing-key-file", "accounts.key")
	patiently(t, "the API is ready", func() bool { return kubectl(t, "get", "--raw", "/readyz").status == 0 })
	for name, args := range map[string][]string{
		"kube-scheduler": nil,
		"kube-controller-manager": {"--root-ca-file", "certs/apiserver.crt", "--controllers",
			"daemonset,job,serviceaccount,root-ca-cert-publisher,garbagecollector,nodelifecycle"},
	} {
		daemon(t, dir, name, append(args, "--kubeconfig", "kubeconfig", "--leader-elect=false", "--secure-port", "0")...)
	}
	daemon(t, dir, "kubelet", "--config", "kubelet.yaml", "--kubeconfig", "kubeconfig", "--hostname-override", nodeName, "--node-ip", world.NodeAddress)
	patiently(t, "the node is ready", func() bool { return kubectl(t, "wait", "--for=condition=Ready", "node/"+nodeName).status == 0 })
}

// prepareNode keeps kubelet from changing anything of the machine's.
func prepareNode(t *testing.T, dir string) {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	write(t, dir+"/accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	for name, value := range kubeletSysctls {
		write(t, filepath.Join(dir, "sysctls", name), value)
		must(t, unix.Mount(filepath.Join(dir, "sysctls", name), "/proc/sys/"+name, "", unix.MS_BIND, ""))
		t.Cleanup(func() { must(t, unix.Unmount("/proc/sys/"+name, 0)) })
	}
	root, err := manager.New(&cgroups.Cgroup{Path: "/" + w.Namespace, Resources: &cgroups.Resources{SkipDevices: true}})
	must(t, err)
	must(t, root.Apply(-1))
	t.Cleanup(func() {
		// These are kubelet's own. A pod's that remains makes them fail, and is reported.
		for _, path := range root.GetPaths() {
			for _, name := range []string{"kubepods/besteffort", "kubepods/burstable", "kubepods"} {
				_ = os.Remove(filepath.Join(path, name))
			}
		}
	})
}

func patiently(t *testing.T, what string, check func() bool) {
	t.Helper()
	if world.Eventually(t.Context(), 4*time.Minute, func() error {
		if check() {
			return nil
		}
		time.Sleep(500 * time.Millisecond)
		return os.ErrDeadlineExceeded
	}) != nil {
		t.Fatalf("gave up waiting until %s:\n%s", what, kubectl(t, "get", "pods,events", "-A").stdout)
	}
}

func kubectl(t *testing.T, args ...string) result {
	t.Helper()
	return execute(t, nil, "kubectl", args...)
}

func apply(t *testing.T, manifest string) {
	t.Helper()
	execute(t, strings.NewReader(manifest), "kubectl", "apply", "-f", "-").ok()
}

// field returns a JSONPath of an object.
func field(t *testing.T, object, path string) string {
	t.Helper()
	return kubectl(t, "get", object, "-o", "jsonpath="+path).stdout
}
