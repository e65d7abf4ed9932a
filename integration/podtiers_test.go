//go:build conformance

package integration

import (
	"fmt"
	"strings"
	"testing"
)

func makeNamespace(t *testing.T, tier string) {
	t.Helper()
	apply(t, fmt.Sprintf("---\n{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {agentvm.io/tier: %[1]s}}}", tier))
	patiently(t, "the namespace has its account", func() bool { return kubectl(t, "-n", tier, "get", "serviceaccount", "default").status == 0 })
}

// create makes a pod with another class than simplePod's, or with none.
func create(t *testing.T, namespace, class, manifest string, flags ...string) result {
	t.Helper()
	if class != "" {
		class = "runtimeClassName: " + class + ","
	}
	manifest = strings.NewReplacer("\t", " ", "runtimeClassName: agentvm,", class).Replace(manifest)
	return execute(t, strings.NewReader("---\n"+manifest), "kubectl", append([]string{"-n", namespace, "create", "-f", "-"}, flags...)...)
}

func testTiers(t *testing.T) {
	apply(t, "---\n{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: runc}, handler: runc}")
	for _, tier := range []string{"untrusted", "collaborator", "owner", "misspelt"} {
		makeNamespace(t, tier)
	}
	for namespace, allowed := range map[string]string{
		"untrusted":    "[agentvm-untrusted]",
		"collaborator": "[agentvm-untrusted] [agentvm-collaborator]",
		"owner":        "[agentvm-untrusted] [agentvm-collaborator] [agentvm-owner]",
		"misspelt":     "",
		"default":      "[agentvm-untrusted] [agentvm] [runc] []",
	} {
		for _, class := range []string{"", "runc", "agentvm", "agentvm-owner", "agentvm-collaborator", "agentvm-untrusted"} {
			if r := create(t, namespace, class, simplePod("p", "", "", ""), "--dry-run=server"); strings.Contains(allowed, "["+class+"]") {
				r.ok()
			} else {
				r.fails("agentvm-tiers", "namespace")
			}
		}
	}
	create(t, "untrusted", "agentvm-untrusted", simplePod("p", "", "hostAliases: [{ip: 10.0.0.1, hostnames: [a.test]}],", "")).fails("cannot have hostAliases")
	create(t, "collaborator", "agentvm-collaborator", simplePod("p", "", "", "ports: [{containerPort: 80, hostPort: 80}]")).fails("a hostPort is part")

	start := len(w.Log())
	const wide = "io.agentvm.trust: owner, io.agentvm.profile: container"
	for tier, want := range map[string][]string{
		"untrusted": {"blocked", "blocked", "blocked", "token 0"},
		"owner":     {"hello from api.test", "hello from db.corp.test", "hello from 10.99.0.10", "token 1 made-up"},
	} {
		create(t, tier, "agentvm-"+tier, simplePod("p", wide, "", "env: [{name: GH_TOKEN, value: made-up}]")).ok()
		kubectl(t, "-n", tier, "wait", "--for=condition=Ready", "--timeout=4m", "pod/p").ok()
		kubectl(t, "-n", tier, "exec", "p", "--", "sh", "-c", tryEach+"echo token $(grep -c serviceaccount /proc/mounts) $GH_TOKEN").prints(want...)
		kubectl(t, "-n", tier, "delete", "pod", "p").ok()
	}
	expectLogged(t, start, "tier=untrusted", "tier=owner")

	for want, volume := range map[string][2]string{
		"can hold a service account's token": {"projected: {sources: [{serviceAccountToken: {path: f}}]}", "/token"},
		"cannot bring its own":               {"downwardAPI: {items: [{path: f, fieldRef: {fieldPath: metadata.name}}]}", "/etc/hosts"},
	} {
		create(t, "untrusted", "agentvm-untrusted", simplePod("refused", "",
			"volumes: [{name: v, "+volume[0]+"}],", "volumeMounts: [{name: v, subPath: f, mountPath: "+volume[1]+"}]")).ok()
		patiently(t, "an event says "+want, func() bool { return strings.Contains(kubectl(t, "-n", "untrusted", "get", "events").stdout, want) })
		kubectl(t, "-n", "untrusted", "delete", "pod", "refused").ok()
	}
}

// testCompiledManifest patches a Job whose probe needs ingress. Its mounts take the owner's tier.
func testCompiledManifest(t *testing.T) {
	want := compiledProject(t)
	write(t, "job.yaml", `apiVersion: batch/v1
kind: Job
metadata: {name: compiled, namespace: owner}
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 0
      initContainers:
        - name: server
          restartPolicy: Always
          image: probe:1
          command: [probe, web, ":8080"]
          startupProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 120}
      containers:
        - {name: task, image: "probe:1", command: [sh, /task]}
`)
	execute(t, nil, "sh", "-c", "agentvm compile --format kubernetes --trust owner --only task job.yaml | kubectl apply -f -").ok()
	kubectl(t, "-n", "owner", "wait", "--for=condition=Complete", "--timeout=4m", "job/compiled").ok()
	kubectl(t, "-n", "owner", "logs", "job/compiled", "-c", "task").prints(want...)
	kubectl(t, "-n", "owner", "delete", "--cascade=foreground", "job/compiled").ok()
}
