//go:build conformance

package integration

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/runtime/audit"
)

// secretPod has an init container that holds no secret, a sidecar that has both under
// other names and paths, and a main container.
const secretPod = `apiVersion: v1
kind: Pod
metadata:
  name: keyed
  annotations:
    io.agentvm.egress.allow: api.test
    io.agentvm.secret.KEY: api.test
    io.agentvm.secret.FILED: api.test
    io.agentvm.file.FILED: /secret/filed
spec:
  runtimeClassName: agentvm
  terminationGracePeriodSeconds: 0
  volumes: [{name: keys, secret: {secretName: keys}}, {name: again, projected: {sources: [{secret: {name: keys}}]}}]
  initContainers: [{name: first, image: "probe:1", command: [probe, get, "https://api.test/first"]}]
  containers:
    - name: main
      image: probe:1
      command: [sh, -c, "sleep 3600; : $(KEY)"]
      env: [{name: KEY, valueFrom: {secretKeyRef: {name: keys, key: key}}}]
      volumeMounts: [{name: keys, mountPath: /secret}]
    - name: sidecar
      image: probe:1
      command: [sleep, "3600"]
      env: [{name: OTHER_NAME, valueFrom: {secretKeyRef: {name: keys, key: key}}}]
      volumeMounts: [{name: keys, mountPath: /elsewhere}, {name: keys, mountPath: /part, subPath: filed}, {name: again, mountPath: /again}]
`

func testPodSecrets(t *testing.T) {
	s, key, filed, rotated := serveSite(t, "api.test"), madeUpKey("sk-"), madeUpKey(""), madeUpKey("next")
	setKeys := func(filed string) {
		apply(t, fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: keys}, stringData: {key: %s, filed: %s}}", key, filed))
	}
	in := func(container, script string) result {
		return kubectl(t, "exec", "keyed", "-c", container, "--", "sh", "-c", script)
	}
	setKeys(filed)
	apply(t, secretPod)
	kubectl(t, "wait", "--for=condition=Ready", "--timeout=4m", "pod/keyed").ok()
	s.expect(t, "GET api.test/first Authorization=Bearer ")

	in("main", "probe get https://api.test/a; KEY=$(cat /secret/filed) probe get https://api.test/b").ok()
	in("sidecar", "for KEY in $OTHER_NAME $(cat /part); do export KEY; probe get https://api.test/c; done").ok()
	s.expect(t, "GET api.test/a Authorization=Bearer "+key, "GET api.test/b Authorization=Bearer "+filed,
		"GET api.test/c Authorization=Bearer "+key, "GET api.test/c Authorization=Bearer "+filed)

	before := in("sidecar", "cat /elsewhere/filed").ok().stdout
	setKeys(rotated)
	patiently(t, "the files have changed", func() bool {
		return !strings.Contains(in("sidecar", "cat /elsewhere/filed /again/filed").stdout, before)
	})
	in("main", "KEY=$(cat /secret/filed) probe get https://api.test/echo; KEY=$FILED probe get https://api.test/echo").ok()
	s.expect(t, "GET api.test/echo Authorization=Bearer "+rotated, "GET api.test/echo Authorization=Bearer "+rotated)

	in("sidecar", "cat /elsewhere/* /again/* /part /proc/*/environ").ok()
	memory := guestMemory(t)
	for _, value := range []string{key, filed, rotated} {
		if bytes.Contains(memory, []byte(value)) || !bytes.Contains(memory, []byte(before)) {
			t.Errorf("the guest's memory holds %s, or lacks the placeholder", value)
		}
	}

	cli(t, "allow", "--namespace", "k8s.io", "--sandbox", "default/keyed", "other.test").ok()
	in("sidecar", "wget -qO- other.test").prints("hello from other.test")
	kubectl(t, "delete", "pod", "keyed").ok()
	all := expectRecords(t, "default/keyed", "allowed https api.test:443 api.test KEY", "allowed https api.test:443 api.test FILED")
	for _, want := range []string{"default keyed first collaborator tcp ", "default keyed main,sidecar collaborator https GET /a"} {
		if !slices.ContainsFunc(all, func(r audit.Record) bool {
			return strings.Join([]string{r.Namespace, r.Pod, r.Container, r.Tier.String(), string(r.Protocol), r.Request}, " ") == want
		}) {
			t.Errorf("no record is %q:\n%s", want, cli(t, "audit", "--json", "keyed").stdout)
		}
	}

	// solitary opens a provider when the container with its key arrives.
	model := serveSite(t, "api.anthropic.com")
	create(t, "untrusted", "agentvm-untrusted", strings.Replace(simplePod("solitary", "io.agentvm.profile: solitary", "",
		"env: [{name: OPENAI_API_KEY, value: ''}, {name: ANTHROPIC_AUTH_TOKEN, value: "+key+"}]"), "busybox", "probe", 1)).ok()
	kubectl(t, "-n", "untrusted", "wait", "--for=condition=Ready", "--timeout=4m", "pod/solitary").ok()
	kubectl(t, "-n", "untrusted", "exec", "solitary", "--", "sh", "-c", "export KEY=$ANTHROPIC_AUTH_TOKEN; probe get https://api.anthropic.com/; probe get https://api.openai.com/").
		fails("no such host")
	model.expect(t, "GET api.anthropic.com/ Authorization=Bearer "+key)
	kubectl(t, "-n", "untrusted", "delete", "pod", "solitary").ok()

	// A container that would get the file before its path is known is refused.
	apply(t, strings.Replace(secretPod, `"https://api.test/first"]`, `"https://api.test/first"], volumeMounts: [{name: keys, mountPath: /early}]`, 1))
	patiently(t, "an event says so", func() bool { return strings.Contains(kubectl(t, "get", "events").stdout, "may be the secret FILED") })
	kubectl(t, "delete", "pod/keyed", "secret/keys").ok()
}
